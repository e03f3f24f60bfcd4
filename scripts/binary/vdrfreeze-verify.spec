# PyInstaller's recipe for vdrfreeze-verify. Its environment holds only the group verify-binary.
from PyInstaller.utils import hooks

a = Analysis(
    ["verify_entry.py"],
    datas=hooks.collect_data_files(
        "vdrfreeze", includes=["catalog/**", "report/*.css", "verifier/*.toml"], excludes=["**/*.py", "**/*.pyc"]
    ),
    excludes=[
        # Without `reproduce`, verify says that the deeper levels and bundles need the full program.
        *("vdrfreeze.reproduce", "vdrfreeze.workflows.bundles", "vdrfreeze.workflows.report"),
        *("vdrfreeze.api", "vdrfreeze.workspace", "vdrfreeze.results", "vdrfreeze.benchmarks"),
        *("readline", "setuptools", "tkinter"),
    ],
)

options = [("X utf8", None, "OPTION")]
program = EXE(PYZ(a.pure), a.scripts, options, exclude_binaries=True, name="vdrfreeze", upx=False)
COLLECT(program, a.binaries, a.datas, name="tree", upx=False)
