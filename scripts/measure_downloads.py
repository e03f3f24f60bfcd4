"""Times `fetch` of eight files from a loopback Hub that throttles each connection.

It prints the seconds with one download at a time and with the default, and their ratio.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import builders
from support.hub import Hub

FILES = 8
FILE_BYTES = 4_000_000
BYTES_PER_SECOND = 1_000_000


def shard(number: int) -> bytes:
    """Return a Parquet file of one page, with a column of noise that gives it its size."""
    (row,) = builders.paired_rows((f"query {number}", f"page {number}"))
    return builders.parquet([row | {"noise": random.Random(number).randbytes(FILE_BYTES)}])


def seconds(hub: Hub, at_once: str) -> float:
    """Time the whole command, from an empty store."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"HF_ENDPOINT": hub.url, "NO_PROXY": "127.0.0.1", "VDRFREEZE_HOME": folder}
        environment = os.environ | settings | {"VDRFREEZE_DOWNLOADS": at_once}
        command = [sys.executable, "-m", "vdrfreeze", "fetch", "jinavdr/docvqa"]
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    """Measure both ways."""
    with closing(Hub()) as hub:
        hub.bytes_per_second = BYTES_PER_SECOND
        names = [f"data/test-{number:05}-of-{FILES:05}.parquet" for number in range(FILES)]
        hub.repositories["jinaai/docvqa"] = {name: shard(n) for n, name in enumerate(names)}
        one_by_one = seconds(hub, "1")
        together = seconds(hub, "")
    print(f"one at a time {one_by_one:.1f} s, by default {together:.1f} s")
    print(f"{one_by_one / together:.1f} times as fast")


if __name__ == "__main__":
    main()
