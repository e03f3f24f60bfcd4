"""Our version, and those of the libraries that a result records."""

from functools import cache

VERSION = "0.1.0"

# The libraries that can move a score. A result records their versions.
LIBRARIES = (
    *("numpy", "pyarrow", "pillow", "pymupdf", "pycld2", "pystemmer", "tokenizers"),
    *("onnxruntime", "onnxruntime-gpu", "rapidocr", "opencv-python-headless"),
)
RENDERERS = ("pymupdf", "pillow")


def installed(*distributions: str) -> dict[str, str]:
    """Return the version of each distribution that is installed, without importing it."""
    versions = {name: _version_of(name) for name in distributions}
    return {name: found for name, found in versions.items() if found}


@cache
def _version_of(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
