"""Time one core, one one-core Ray worker and two, on a benchmark whose files are in the store.

Usage: scripts/isolated.sh python scripts/measure_ray.py BENCH
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import nodes
from vdrfreeze import paths


def timed(label, *options):
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(paths.store_folder() / "blobs", f"{scratch}/store/blobs")
        command = [sys.executable, "-m", "vdrfreeze", "eval", sys.argv[1], "--json", *options]
        environment, start = os.environ | nodes.SETTINGS | {"VDRFREEZE_HOME": scratch}, time.time()
        done = subprocess.run(
            command, env=environment, cwd=scratch, capture_output=True, check=True
        )
    result, whole = json.loads(done.stdout), time.time() - start
    pages = result["run"]["seconds"]["encoding_pages"]
    print(f"{label:<12} pages {pages:6.1f} s, whole run {whole:6.1f} s, {result['result_id'][:19]}")
    return pages, whole


local = timed("no Ray", "--threads=1")
both = timed("two threads", "--threads=2")
cluster = nodes.Cluster()
try:
    cluster.add("one")
    one = timed("one worker", "--threads=1", "--ray", cluster.address)
    cluster.add("two")
    two = timed("two workers", "--threads=1", "--ray", cluster.address)
finally:
    cluster.close()
print(f"two workers encode {one[0] / two[0]:.2f}x as fast as one")
print(f"two threads encode {local[0] / both[0]:.2f}x as fast as one, without Ray")
print(f"one worker takes {one[1] / local[1]:.2f}x the time of a run without Ray")
