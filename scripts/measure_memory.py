"""Peak memory of `inspect` on a 5 GB Parquet pool that is one single row group."""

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

PAGES, SIDE, CHUNK = 2600, 800, 100


def write_pool(path: Path) -> None:
    random = np.random.default_rng(0)

    def noise() -> dict[str, bytes]:
        pixels = random.integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(png := io.BytesIO(), "PNG", compress_level=0)
        return {"bytes": png.getvalue()}

    images = pa.chunked_array(
        pa.array([noise() for _ in range(CHUNK)]) for _ in range(PAGES // CHUNK)
    )
    names = [f"page {number}" for number in range(PAGES)]
    table = pa.table({"query": names, "image": images, "image_filename": names})
    pq.write_table(table, path, row_group_size=PAGES, compression="none", write_batch_size=CHUNK)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        pool = Path(name, "pool", "test.parquet")
        pool.parent.mkdir()
        subprocess.run([sys.executable, __file__, pool], check=True)  # so its memory is not ours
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
    write_pool(Path(sys.argv[1])) if sys.argv[1:] else main()
