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
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import nodes
from vdrfreeze import paths


class Timing(NamedTuple):
    """Holds the seconds that one evaluation took."""

    encoding_pages: float
    total: float


def time_eval(label, *options):
    """Evaluate the benchmark in a new store that holds only blobs, and print the times."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(paths.store_folder() / "blobs", f"{scratch}/store/blobs")
        command = [sys.executable, "-m", "vdrfreeze", "eval", sys.argv[1], "--json", *options]
        command.append("--encoder=ocr-minilm")
        environment = os.environ | nodes.SETTINGS | {"VDRFREEZE_HOME": scratch}
        start = time.time()
        done = subprocess.run(
            command, env=environment, cwd=scratch, capture_output=True, check=True
        )
    result = json.loads(done.stdout)
    total = time.time() - start
    pages = sum(result["run"]["seconds"][stage] for stage in ("reading_by_ocr", "encoding_pages"))
    print(f"{label:<12} pages {pages:6.1f} s, whole run {total:6.1f} s, {result['result_id'][:19]}")
    return Timing(pages, total)


def main():
    """Time the four set-ups, and print how they compare."""
    one_thread = time_eval("no Ray", "--threads=1")
    two_threads = time_eval("two threads", "--threads=2")
    cluster = nodes.Cluster()
    try:
        cluster.add("one")
        one_worker = time_eval("one worker", "--threads=1", "--ray", cluster.address)
        cluster.add("two")
        two_workers = time_eval("two workers", "--threads=1", "--ray", cluster.address)
    finally:
        cluster.close()
    worker_speedup = one_worker.encoding_pages / two_workers.encoding_pages
    thread_speedup = one_thread.encoding_pages / two_threads.encoding_pages
    overhead = one_worker.total / one_thread.total
    print(f"two workers encode {worker_speedup:.2f}x as fast as one")
    print(f"two threads encode {thread_speedup:.2f}x as fast as one, without Ray")
    print(f"one worker takes {overhead:.2f}x the time of a run without Ray")


if __name__ == "__main__":
    main()
