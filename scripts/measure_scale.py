"""Time a whole one-thread `eval` of stored random vectors, with `full` or with other indexes.

Usage: measure_scale.py PAGES TOKENS WIDTH QUERIES [INDEX]...

Each INDEX, which may be a sweep, gets a run of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

QUERY_VECTORS = 24
# The real command line, with a stopwatch around the C calls.
TIMED_CLI = """
import atexit, sys, time
from vdrfreeze.retrieval import native
from vdrfreeze.cli.main import main
call = native._call
spent = []
def timed(*arguments):
    start = time.perf_counter()
    call(*arguments)
    spent.append(time.perf_counter() - start)
native._call = timed
atexit.register(lambda: open("kernel-seconds", "w").write(str(sum(spent))))
main()
"""


def write_vectors(path, count, tokens, width):
    """Write `count` random int8 embeddings of tokens x width as Parquet, with ids from 0."""
    random = np.random.default_rng(count)
    step = max(1, 2**23 // (tokens * width))
    schema = pa.schema({"id": pa.string(), "vectors": pa.list_(pa.list_(pa.int8(), width), tokens)})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, count, step):
            ids = [str(number) for number in range(start, min(count, start + step))]
            numbers = random.integers(-100, 100, len(ids) * tokens * width, dtype=np.int8)
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(numbers), width)
            embeddings = pa.FixedSizeListArray.from_arrays(vectors, tokens)
            writer.write(pa.table([ids, embeddings], schema=schema))


def private_memory(pid):
    """Return the bytes of a process's resident memory that are not a mapped file."""
    _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    return (resident - shared) * os.sysconf("SC_PAGESIZE")


def evaluate(queries, width, index="full"):
    """Evaluate so many random queries. Return the result, the seconds and the peak of memory."""
    write_vectors("vectors/queries.parquet", queries, QUERY_VECTORS, width)
    rows = "".join(f"{n},q{n}\n" for n in range(queries))
    Path("bench/queries.csv").write_text(f"query-id,query\n{rows}")
    Path("bench/qrels.txt").write_text("".join(f"{n} 0 {n} 1\n" for n in range(queries)))
    options = ["--embeddings", "vectors", "--index", index, "--threads", "1", "--json"]
    command = [sys.executable, "-c", TIMED_CLI, "eval", "bench", *options]
    peak = 0
    start = time.perf_counter()
    with Path("result.json").open("w") as out:
        process = subprocess.Popen(command, stdout=out)
        while process.poll() is None:
            peak = max(peak, private_memory(process.pid))
            time.sleep(0.02)
    result = json.loads(Path("result.json").read_text())
    return result, time.perf_counter() - start, peak


def main():
    """Store the pages with a first run of one query, and then measure a second run."""
    pages, tokens, width, queries = map(int, sys.argv[1:5])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["VDRFREEZE_HOME"] = "home"
        Path("vectors").mkdir()
        Path("bench").mkdir()
        Path("bench/corpus.csv").write_text("corpus-id\n" + "".join(f"{n}\n" for n in range(pages)))
        write_vectors("vectors/pages.parquet", pages, tokens, width)
        _, _, import_peak = evaluate(1, width)
        print(f"{import_peak / 1e6:.0f} MB beyond mapped files while importing", flush=True)
        for index in sys.argv[5:] or ["full"]:
            report(index, *evaluate(queries, width, index))


def report(index, result, seconds, peak):
    """Print what a run took, and what a search of its first index did."""
    scores = result["tasks"][0]["results"]
    gibibytes = sum(score["bytes"] for score in scores) / 2**30
    costs = result["run"]["costs"]["bench"][scores[0]["index"]]
    kernel_seconds = float(Path("kernel-seconds").read_text())
    print(f"{index}: {gibibytes:.2f} GiB of vectors, {seconds:.1f} s")
    print(f"  {kernel_seconds / seconds:.0%} of it in the kernel")
    print(f"  {peak / 1e6:.0f} MB beyond mapped files")
    seconds_per_query = 1 / costs["queries_per_second"]
    print(
        f"  {seconds_per_query:.3f} s a query, {costs['latency_seconds']:.3f} s alone", flush=True
    )


if __name__ == "__main__":
    main()
