"""Measure the time and peak memory of `eval --encoder bm25` on a corpus of 350,000 pages.

A page has 300 words on average, drawn from two million by Zipf's law.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PAGES = 350_000
QUERIES = 300
VOCABULARY = 2_000_000


def write_benchmark(folder: Path) -> None:
    """Write the pages, and queries of ten words from a page each, in BEIR's layout."""
    random = np.random.default_rng(0)
    words = np.array([f"w{number:x}ed" for number in range(VOCABULARY)], dtype=object)
    (folder / "qrels").mkdir(parents=True)
    with (
        (folder / "corpus.jsonl").open("w") as corpus,
        (folder / "queries.jsonl").open("w") as queries,
        (folder / "qrels" / "test.tsv").open("w") as qrels,
    ):
        qrels.write("query-id\tcorpus-id\tscore\n")
        for page in range(PAGES):
            ranks = VOCABULARY ** random.random(random.integers(100, 501))
            text = words[ranks.astype(int) - 1].tolist()
            corpus.write(json.dumps({"_id": f"p{page}", "text": " ".join(text)}) + "\n")
            if page < QUERIES:
                queries.write(json.dumps({"_id": f"q{page}", "text": " ".join(text[:10])}) + "\n")
                qrels.write(f"q{page}\tp{page}\t1\n")


def main() -> None:
    """Run `eval` on a new benchmark, print its CPU time and peak memory, and exit as it did."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "bench")
        # Another process writes the corpus, so that the memory for that is not counted.
        subprocess.run([sys.executable, __file__, folder], check=True)
        command = [sys.executable, "-m", "vdrfreeze", "eval", folder, "--encoder", "bm25"]
        environment = os.environ | {"VDRFREEZE_HOME": f"{name}/home"}
        child = subprocess.Popen(command, cwd=name, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        size = (folder / "corpus.jsonl").stat().st_size
        print(
            f"{PAGES:,} pages, {size / 1e6:.0f} MB: {usage.ru_utime + usage.ru_stime:.0f} CPU s, "
            f"peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB"
        )
        sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_benchmark(Path(sys.argv[1]))
    else:
        main()
