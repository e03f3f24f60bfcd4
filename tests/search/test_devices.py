"""Choosing a device, and batching for one. The tests marked `gpu` run only where there is one."""

import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import vdrfreeze
from support import builders, results
from support.command import ask, run
from support.gpu import needs_gpu, needs_no_gpu
from vdrfreeze.errors import Unavailable
from vdrfreeze.models.running import Runner
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import kernels, on_device
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.runtime import devices, memory
from vdrfreeze.workspace.runtime.graph import CPU, Device, Graph, OutOfMemory

GPU = Device(0, "a stand-in")


@needs_no_gpu
def test_cuda_without_a_gpu_exits_3_and_auto_records_the_cpu(encoder):
    command = ["eval", builders.documents(), "--encoder", encoder]
    assert ask(*command)["run"]["provider"] == ask("doctor")["provider"] == "CPUExecutionProvider"
    assert "vdrfreeze doctor" in run(*command, "--device", "cuda", code=3).err
    run(*command, "--device", "gpu", code=2)


@needs_no_gpu
def test_onnxruntimes_silent_fallback_is_caught(encoder, monkeypatch):
    """The driver claims a GPU, and the real onnxruntime then fails to start on it."""
    monkeypatch.setattr(devices, "driver", lambda: devices.GpuDriver("12.4", ["Tesla T4"]))
    command = ["eval", builders.documents(), "--encoder", encoder, "--json"]
    assert "CUDA" in run(*command, "--device", "cuda", code=3).err
    assert "cuda:0 is Tesla T4" in run(*command, "--device", "cuda:1", code=3).err
    automatic = run(*command)
    assert "using the CPU" in automatic.err
    assert automatic.json["run"]["provider"] == "CPUExecutionProvider"
    advice = run("doctor", code=3).out
    assert "Upgrade NVIDIA's driver" in advice
    assert "through PyTorch, built for CUDA 12.4" in advice


def test_the_probe_needs_a_kernel_of_onnxruntimes_own(monkeypatch):
    """The stand-in for a GPU has NVIDIA's libraries, and fails on any other operator."""

    def graph(path, device):
        operators = {node.op_type for node in onnx.load(path).graph.node}
        if device.gpu is not None and operators - {"Conv", "MatMul"}:
            raise Unavailable("probe.onnx failed: CUDA error cudaErrorNoKernelImageForDevice")
        return Graph(path, CPU)

    monkeypatch.setattr(devices, "driver", lambda: devices.GpuDriver("13.0", ["B200"]))
    monkeypatch.setattr(devices, "Graph", graph)
    assert "no code for this generation of GPU" in run("doctor", code=3).out
    assert Machine(Reporter(), device="auto").device == CPU


@pytest.mark.parametrize(("threads", "takes_gpu"), [(2, True), (8, False)])
def test_the_automatic_kernel_is_the_faster_one(monkeypatch, threads, takes_gpu):
    """The stand-in for a GPU is said to be as fast as four cores."""
    monkeypatch.setattr(on_device, "Graph", lambda path, device: Graph(path, CPU))
    monkeypatch.setattr(kernels, "_seconds", lambda kernel: 1 if kernel.device == GPU else 4)
    assert (kernels.choose("auto", GPU, Reporter(), threads).device == GPU) == takes_gpu


@pytest.mark.parametrize("quicker", [on_device.FLOAT64, on_device.INT8], ids=["float64", "int8"])
def test_a_gpu_gets_its_quicker_arithmetic_of_those_that_work(monkeypatch, quicker):
    def graph(path, device):
        if path.name in broken:
            raise Unavailable("CUDA error")
        return Graph(path, CPU)

    def takes_int8():
        return kernels.choose("auto", GPU, Reporter()).name.endswith("in int8")

    def seconds(kernel):
        return 9 if kernel.device == CPU else 1 if kernel.scorer._arithmetic is quicker else 2

    broken = []
    monkeypatch.setattr(on_device, "Graph", graph)
    monkeypatch.setattr(kernels, "_seconds", seconds)
    assert takes_int8() == (quicker is on_device.INT8)
    broken.append(quicker.file)
    assert takes_int8() == (quicker is not on_device.INT8)


def test_the_cpu_takes_over_from_a_gpu_that_fails_during_the_search(monkeypatch, new_home):
    def choose(*arguments, honest=kernels.choose):
        kernel = honest(*arguments)
        monkeypatch.setattr(Graph, "run", fail)
        return kernel

    def fail(self, feeds):
        raise Unavailable("maxsim.onnx failed: CUDA error 719")

    command = builders.random_vectors()
    on_cpu = ask(*command)
    new_home()
    monkeypatch.setattr(devices, "for_onnxruntime", lambda *_: GPU)
    monkeypatch.setattr(memory, "_gpu_bytes", lambda _: None)
    monkeypatch.setattr(on_device, "Graph", lambda path, device: Graph(path, CPU))
    monkeypatch.setattr(kernels, "_seconds", lambda kernel: 1 if kernel.device == GPU else 10**6)
    monkeypatch.setattr(kernels, "choose", choose)
    done = run(*command, "--json")
    assert done.err.count("CUDA error 719") == 1
    assert done.json["result_id"] == on_cpu["result_id"]
    new_home("third")
    run(*command, "--kernel", "onnx", code=3)


def test_a_kernel_can_be_timed():
    assert kernels._seconds(kernels.choose("native", CPU, Reporter())) > 0


@needs_no_gpu
def test_the_automatic_kernel_leaves_a_gpu_that_fails():
    assert kernels.choose("auto", GPU, Reporter()).device == CPU
    with pytest.raises(Unavailable):
        kernels.choose("onnx", GPU, Reporter())


class Cramped:
    """Has room for `room` pages. It waits until a page of the next batch has been prepared."""

    def __init__(self, room):
        self.room, self.batches, self.ahead = room, [], threading.Event()

    def prepare(self, page):
        if page == 8:
            self.ahead.set()
        return page

    def encode_pages(self, pages):
        assert self.ahead.wait(30)
        if len(pages) > self.room:
            raise OutOfMemory("no room")
        self.batches.append(len(pages))
        return pages


def test_batches_shrink_while_the_next_is_prepared():
    def encode(model):
        return list(Runner(model, 1, 8, Reporter()).pages(n.__int__ for n in range(11)))

    assert encode(model := Cramped(3)) == list(range(11))
    assert model.batches == [2, 2, 2, 2, 2, 1]
    with pytest.raises(OutOfMemory):
        encode(Cramped(0))


def test_our_graphs_are_their_sources():
    sources = list(Path(vdrfreeze.__file__).parent.rglob("*.onnxtxt"))
    assert sources
    for source in sources:
        assert onnx.load(source.with_suffix(".onnx")) == onnx.parser.parse_model(source.read_text())


@pytest.mark.gpu
@needs_gpu
def test_the_gpu_ranks_as_the_cpu_does_and_repeats_itself(encoder, new_home):
    command = ["eval", builders.documents(), "--encoder", encoder, "--device"]
    on_gpu, on_cpu = ask(*command, "cuda"), ask(*command, "cpu")
    assert on_gpu["run"]["provider"] == ask("doctor")["provider"] == "CUDAExecutionProvider"
    assert results.metrics(on_gpu) == results.metrics(on_cpu)
    new_home()
    assert ask(*command, "cuda")["result_id"] == on_gpu["result_id"]


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("name", ["ocr-minilm", "text-minilm"])
def test_the_gpu_gives_the_probe_vectors_that_a_cpu_gave(minilm, name):
    checks = ask("encoder", "check", name, "--device", "cuda")["checks"]
    assert [check["status"] for check in checks] == ["passed"] * 4


@pytest.mark.parametrize("place", ["raw", "floats", "external", "constant"])
def test_subnormal_weights_are_read_as_zero(place):
    weights = np.array([1e-40, -1e-39, 2e-38, 1, 0], np.float32)
    tensor = onnx.numpy_helper.from_array(weights, "w")
    if place == "floats":
        tensor = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [5], weights)
    given, made = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [5]) for n in "xy")
    nodes = [onnx.helper.make_node("Mul", ["x", "w"], ["y"])]
    if place == "constant":
        nodes.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=tensor))
    graph = onnx.helper.make_graph(nodes, "g", [given], [made], [] if nodes[1:] else [tensor])
    model = onnx.helper.make_model(
        graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 18)]
    )
    onnx.save(
        model,
        "m.onnx",
        save_as_external_data=place == "external",
        location="m.data",
        size_threshold=0,
    )
    before = [path.read_bytes() for path in Path().glob("m.*")]
    products = Graph(Path("m.onnx"), CPU).run({"x": np.ones(5, np.float32)})
    assert products.tolist() == [0, 0, *weights[2:].tolist()]
    assert [path.read_bytes() for path in Path().glob("m.*")] == before
    assert weights[0] * np.float32(2) > 0  # the processor's own arithmetic is as it was
