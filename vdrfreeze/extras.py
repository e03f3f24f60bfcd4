"""Lists the libraries that each optional extra installs, and says which of them are absent."""

from vdrfreeze import version

# As in pyproject.toml. `cuda` is not here: it replaces a library, and `doctor` starts the GPU.
EXTRAS = {
    "export": ("torch", "transformers", "sentence-transformers", "onnx"),
    "models": ("sentence-transformers", "mteb", "peft", "sentencepiece", "protobuf", "torchvision"),
    "parsing": ("apted", "lxml", "pylatexenc", "scipy"),
    "ray": ("ray",),
}


def missing(extra: str) -> list[str]:
    """Return the libraries of an extra that are not installed."""
    installed = version.installed(*EXTRAS[extra])
    return [name for name in EXTRAS[extra] if name not in installed]
