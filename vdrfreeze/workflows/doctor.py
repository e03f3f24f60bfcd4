"""`doctor`: says what is installed, which devices really start, and how to fix the rest."""

import platform
import re
import shutil
from typing import Literal

from vdrfreeze import extras, paths, version
from vdrfreeze.errors import VdrfreezeError
from vdrfreeze.formats.base import Record
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import kernels, native
from vdrfreeze.workspace.runtime import devices
from vdrfreeze.workspace.runtime.graph import CPU, Device

MIN_CUDA = 13
NO_KERNEL = re.compile("NoKernelImage|no kernel image")
THROUGH_PYTORCH = (
    "--encoder st:MODEL, mteb:MODEL and the Python API can use the GPU through PyTorch"
)

Status = Literal["ok", "absent", "broken"]  # only "broken" is a failure


class Diagnosis(Record, frozen=True):
    """The state of one thing: the CPU, the GPU, the MaxSim kernel, an extra or the store."""

    topic: str
    status: Status
    detail: str
    advice: str = ""


class Examination(Record, frozen=True):
    """Everything that `doctor` found."""

    provider: str | None  # what --device auto gives; None if no device starts
    versions: dict[str, str]
    diagnoses: list[Diagnosis]


def examine() -> Examination:
    """Start each device and the native kernel, and look for the extras. No store is created."""
    versions = {"vdrfreeze": version.VERSION, "python": platform.python_version()}
    versions |= version.installed(*version.LIBRARIES)
    cpu = _cpu(versions)
    gpu = _gpu(versions)
    provider = None
    if gpu.status == "ok":
        provider = Device(0).provider
    elif cpu.status == "ok":
        provider = CPU.provider
    diagnoses = [cpu, gpu, _kernel(), *map(_extra, extras.EXTRAS), _store()]
    return Examination(provider, versions, diagnoses)


def _cpu(versions: dict[str, str]) -> Diagnosis:
    reinstall = "Uninstall every onnxruntime, then install vdrfreeze again."
    if versions.keys() >= {"onnxruntime", "onnxruntime-gpu"}:
        both = "onnxruntime and onnxruntime-gpu overwrite each other, and both are installed"
        return Diagnosis("cpu", "broken", both, reinstall)
    try:
        devices.prove(CPU)
    except VdrfreezeError as error:
        return Diagnosis("cpu", "broken", error.problem, reinstall)
    return Diagnosis("cpu", "ok", f"{CPU.provider} starts, on {platform.machine()}")


def _gpu(versions: dict[str, str]) -> Diagnosis:
    driver = devices.driver()
    if driver is None:
        advice = (
            "If there is one, check nvidia-smi and CUDA_VISIBLE_DEVICES; in Docker, --gpus all."
        )
        return Diagnosis("gpu", "absent", "no NVIDIA driver with a GPU was found", advice)
    found = f"{', '.join(driver.gpus)}; the driver runs CUDA {driver.cuda}"
    try:
        return Diagnosis("gpu", "ok", f"{devices.start_gpu(0).provider} starts, on {found}")
    except VdrfreezeError as error:
        if "onnxruntime-gpu" not in versions:
            advice = "Replace onnxruntime with onnxruntime-gpu."
        elif float(driver.cuda) < MIN_CUDA:
            advice = (
                f"Upgrade NVIDIA's driver to one that runs CUDA {MIN_CUDA}. Until then, ONNX "
                f"packages run on the CPU. {THROUGH_PYTORCH}, built for CUDA {driver.cuda} or less."
            )
        elif NO_KERNEL.search(error.problem):
            advice = f"This onnxruntime has no code for this generation of GPU. {THROUGH_PYTORCH}."
        else:
            advice = f"Install CUDA {MIN_CUDA} and cuDNN 9: `uv sync --extra cuda` brings both."
        return Diagnosis("gpu", "broken", f"{error.problem} ({found})", advice)


def _kernel() -> Diagnosis:
    try:
        name = kernels.choose("native", CPU, Reporter()).name
    except VdrfreezeError as error:
        status: Status = "broken" if native.fastest() else "absent"
        return Diagnosis("kernel", status, error.problem, "The NumPy reference is used instead.")
    return Diagnosis("kernel", "ok", f"{name} gives the reference's bits")


def _extra(name: str) -> Diagnosis:
    if missing := extras.missing(name):
        advice = f"If you need it: uv sync --extra {name}"
        return Diagnosis(name, "absent", f"not installed: {', '.join(missing)}", advice)
    versions = version.installed(*extras.EXTRAS[name])
    return Diagnosis(name, "ok", ", ".join(map(" ".join, versions.items())))


def _store() -> Diagnosis:
    folder = paths.store_folder()
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    return Diagnosis("store", "ok", f"{folder}, with {free / 1e9:,.1f} GB free")
