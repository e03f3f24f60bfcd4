"""Choosing a device, and batching for one. The tests marked `gpu` run only where there is one."""

import threading
from pathlib import Path

import onnx
import pytest

import vdrfreeze
from support import builders, results
from support.command import ask, run
from support.gpu import needs_gpu, needs_no_gpu
from vdrfreeze.encoders.running import Runner
from vdrfreeze.progress import Reporter
from vdrfreeze.runtime import devices
from vdrfreeze.runtime.graph import OutOfMemory


@needs_no_gpu
def test_cuda_without_a_gpu_exits_3_and_auto_records_the_cpu(encoder):
    command = ["eval", builders.documents(), "--encoder", encoder]
    assert ask(*command)["run"]["provider"] == ask("doctor")["provider"] == "CPUExecutionProvider"
    assert "vdrfreeze doctor" in run(*command, "--device", "cuda", code=3).err
    run(*command, "--device", "gpu", code=2)


@needs_no_gpu
def test_onnxruntimes_silent_fallback_is_caught(encoder, monkeypatch):
    """The driver claims a GPU, and the real onnxruntime then fails to start on it."""
    monkeypatch.setattr(devices, "driver", lambda: devices.Driver("12.4", ["Tesla T4"]))
    command = ["eval", builders.documents(), "--encoder", encoder, "--json"]
    assert "CUDA" in run(*command, "--device", "cuda", code=3).err
    assert "cuda:0 is Tesla T4" in run(*command, "--device", "cuda:1", code=3).err
    automatic = run(*command)
    assert "using the CPU" in automatic.err
    assert automatic.json["run"]["provider"] == "CPUExecutionProvider"
    assert "Upgrade NVIDIA's driver" in run("doctor", code=3).out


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
