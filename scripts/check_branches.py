"""Fail unless the last `pytest --cov` took 95% of the branches of verifier/, and of store/.

coverage's own --fail-under would count lines too, which are easier to reach than branches.
"""

import json
import sys
import tempfile
from pathlib import Path

import coverage

FOLDERS = ("vdrfreeze/verifier", "vdrfreeze/workspace/store")
MIN_SHARE = 0.95

measured = coverage.Coverage()
measured.load()
shares = []
with tempfile.TemporaryDirectory() as scratch:
    report = Path(scratch, "coverage.json")
    for folder in FOLDERS:
        measured.json_report(include=f"{folder}/*", outfile=str(report))
        totals = json.loads(report.read_text())["totals"]
        shares.append(totals["covered_branches"] / totals["num_branches"])
        print(f"{folder}: {shares[-1]:.1%} of {totals['num_branches']} branches")
if min(shares) < MIN_SHARE:
    measured.report(show_missing=True, skip_covered=True)
    sys.exit(f"error: each folder needs {MIN_SHARE:.0%}")
