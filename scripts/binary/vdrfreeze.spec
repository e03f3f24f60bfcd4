# PyInstaller's recipe for vdrfreeze and vdrfreeze-cpu. It leaves out whatever names the folder of the build.
import re
from importlib import metadata

from PyInstaller.utils import hooks

datas = hooks.collect_data_files("vdrfreeze") + hooks.collect_data_files("rapidocr")
# Another interpreter runs this script, so it is needed as a file.
datas += hooks.collect_data_files("vdrfreeze.models.libraries", include_py_files=True, includes=["script/worker.py"])
for distribution in metadata.distributions():  # for their versions and their licence texts
    if not re.match("pyinstaller|altgraph|setuptools", distribution.name):
        datas += hooks.copy_metadata(distribution.name)

# These serve extras that the binary does not hold. `cluster.connect` stays, to say so.
NEEDS_AN_EXTRA = re.compile(r"vdrfreeze\.(models\.export|workspace\.cluster\.(driver|worker)|models\.libraries\.script)")

a = Analysis(
    ["entry.py"],
    datas=datas,
    binaries=hooks.collect_dynamic_libs("vdrfreeze", search_patterns=["_kernels*.so"]),
    hiddenimports=hooks.collect_submodules("vdrfreeze", lambda name: not NEEDS_AN_EXTRA.match(name))
    + hooks.collect_submodules("rapidocr.inference_engine.onnxruntime")
    + ["rapidocr.main", "huggingface_hub.utils", "huggingface_hub.constants", "tomli_w"],
    excludes=["readline", "tkinter", "setuptools", "torch", "transformers", "onnx", "ray"],
)
UNWANTED = re.compile(
    r"dist-info/(RECORD|direct_url\.json|uv_\w+\.json)|pyarrow/(include|tests|src)/|_flight|tensorrt"
    r"|^lib(cuda|cudart|cublas|cublasLt|cudnn|cufft|curand|nvrtc)\b"
)
a.datas = [entry for entry in a.datas if not UNWANTED.search(entry[0])]
a.binaries = [entry for entry in a.binaries if not UNWANTED.search(entry[0])]

options = [("X utf8", None, "OPTION")]
program = EXE(PYZ(a.pure), a.scripts, options, exclude_binaries=True, name="vdrfreeze", upx=False)
COLLECT(program, a.binaries, a.datas, name="tree", upx=False)
