"""Measure the peak memory of `inspect` on a 5 GB Parquet pool that is one single row group."""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

PAGES = 2600
SIDE = 800  # pixels
PAGES_PER_CHUNK = 100


def write_pool(path: Path) -> None:
    """Write a table whose pages are uncompressed PNGs of noise."""
    random = np.random.default_rng(0)

    def noise() -> dict[str, bytes]:
        pixels = random.integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)
        png = io.BytesIO()
        Image.fromarray(pixels).save(png, "PNG", compress_level=0)
        return {"bytes": png.getvalue()}

    images = pa.chunked_array(
        pa.array([noise() for _ in range(PAGES_PER_CHUNK)]) for _ in range(PAGES // PAGES_PER_CHUNK)
    )
    names = [f"page {number}" for number in range(PAGES)]
    table = pa.table({"query": names, "image": images, "image_filename": names})
    pq.write_table(
        table, path, row_group_size=PAGES, compression="none", write_batch_size=PAGES_PER_CHUNK
    )


def main() -> None:
    """Run `inspect` on a new pool, print its time and peak memory, and exit as it did."""
    with tempfile.TemporaryDirectory() as name:
        pool = Path(name, "pool", "test.parquet")
        pool.parent.mkdir()
        # Another process writes the pool, so that the memory for that is not counted.
        subprocess.run([sys.executable, __file__, pool], check=True)
        start = time.perf_counter()
        command = [sys.executable, "-m", "vdrfreeze", "inspect", pool.parent]
        child = subprocess.Popen(command, env=os.environ | {"VDRFREEZE_HOME": f"{name}/home"})
        _, status, usage = os.wait4(child.pid, 0)
        print(
            f"{pool.stat().st_size / 1e9:.2f} GB in {time.perf_counter() - start:.0f} s, "
            f"peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB"
        )
        sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_pool(Path(sys.argv[1]))
    else:
        main()
