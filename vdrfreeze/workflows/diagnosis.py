"""`doctor`: what is installed, what really starts, and how to fix the rest."""

import platform
import shutil
from collections.abc import Iterator
from typing import Literal

from vdrfreeze import paths, version
from vdrfreeze.errors import VdrfreezeError
from vdrfreeze.formats.base import Record
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import kernels, native
from vdrfreeze.runtime import devices
from vdrfreeze.runtime.graph import CPU, Device
from vdrfreeze.workflows.results import LIBRARIES

MIN_CUDA = 13
EXTRAS = {"export": ("torch", "transformers", "onnx")}


class Diagnosis(Record, frozen=True):
    topic: str
    status: Literal["ok", "absent", "broken"]
    detail: str
    advice: str = ""


class Examination(Record, frozen=True):
    provider: str | None  # what --device auto gives
    versions: dict[str, str]
    diagnoses: list[Diagnosis]


def examine() -> Examination:
    versions = {"vdrfreeze": version.VERSION, "python": platform.python_version()}
    versions |= version.installed(*LIBRARIES)
    cpu, gpu = _cpu(versions), _gpu(versions)
    usable = [device for device, found in ((Device(0), gpu), (CPU, cpu)) if found.status == "ok"]
    provider = usable[0].provider if usable else None
    return Examination(provider, versions, [cpu, gpu, _kernel(), *_extras(), _store()])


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
        advice = f"Install CUDA {MIN_CUDA} and cuDNN 9: `uv sync --extra cuda` brings both."
        if "onnxruntime-gpu" not in versions:
            advice = "Replace onnxruntime with onnxruntime-gpu."
        elif float(driver.cuda) < MIN_CUDA:
            advice = f"Upgrade NVIDIA's driver to one that runs CUDA {MIN_CUDA}."
        return Diagnosis("gpu", "broken", f"{error.problem} ({found})", advice)


def _kernel() -> Diagnosis:
    try:
        name = kernels.choose("native", CPU, Reporter()).name
    except VdrfreezeError as error:
        status: Literal["absent", "broken"] = "broken" if native.fastest() else "absent"
        return Diagnosis("kernel", status, error.problem, "The NumPy reference is used instead.")
    return Diagnosis("kernel", "ok", f"{name} gives the reference's bits")


def _extras() -> Iterator[Diagnosis]:
    for extra, needed in EXTRAS.items():
        found = version.installed(*needed)
        if missing := [name for name in needed if name not in found]:
            advice = f"If you need it: uv sync --extra {extra}"
            yield Diagnosis(extra, "absent", f"not installed: {', '.join(missing)}", advice)
        else:
            yield Diagnosis(extra, "ok", ", ".join(map(" ".join, found.items())))


def _store() -> Diagnosis:
    folder = paths.store_folder()
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    return Diagnosis("store", "ok", f"{folder}, with {free / 1e9:,.1f} GB free")
