"""Time a whole one-thread `eval --index full` of stored random vectors.

Usage: measure_scale.py PAGES TOKENS WIDTH QUERIES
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

PAGES, TOKENS, WIDTH, QUERIES = map(int, sys.argv[1:])
# The real command line, with a stopwatch around the C calls.
TIMED = """
import atexit, sys, time
from vdrfreeze.retrieval import native
from vdrfreeze.cli.main import main
call, spent = native._call, []
def timed(*arguments):
    start = time.perf_counter()
    call(*arguments)
    spent.append(time.perf_counter() - start)
native._call = timed
atexit.register(lambda: open("kernel-seconds", "w").write(str(sum(spent))))
main()
"""


def write_vectors(path, count, tokens):
    random, step = np.random.default_rng(count), max(1, 2**23 // (tokens * WIDTH))
    schema = pa.schema({"id": pa.string(), "vectors": pa.list_(pa.list_(pa.int8(), WIDTH), tokens)})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, count, step):
            ids = [str(number) for number in range(start, min(count, start + step))]
            numbers = random.integers(-100, 100, len(ids) * tokens * WIDTH, dtype=np.int8)
            rows = pa.FixedSizeListArray.from_arrays(pa.array(numbers), WIDTH)
            writer.write(
                pa.table([ids, pa.FixedSizeListArray.from_arrays(rows, tokens)], schema=schema)
            )


def evaluate(queries):
    """Return the result, the seconds, and the peak of memory that is not a mapped file."""
    write_vectors("vectors/queries.parquet", queries, 24)
    Path("bench/queries.csv").write_text(
        "query-id,query\n" + "".join(f"{n},q{n}\n" for n in range(queries))
    )
    Path("bench/qrels.txt").write_text("".join(f"{n} 0 {n} 1\n" for n in range(queries)))
    options = ["--embeddings", "vectors", "--index", "full", "--threads", "1", "--json"]
    start, peak = time.perf_counter(), 0
    with Path("result.json").open("w") as out:
        process = subprocess.Popen(
            [sys.executable, "-c", TIMED, "eval", "bench", *options], stdout=out
        )
        while process.poll() is None:
            _, resident, shared, *_ = map(
                int, Path(f"/proc/{process.pid}/statm").read_text().split()
            )
            peak = max(peak, (resident - shared) * os.sysconf("SC_PAGESIZE"))
            time.sleep(0.02)
    return json.loads(Path("result.json").read_text()), time.perf_counter() - start, peak


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ["VDRFREEZE_HOME"] = "home"
    Path("vectors").mkdir()
    Path("bench").mkdir()
    Path("bench/corpus.csv").write_text("corpus-id\n" + "".join(f"{n}\n" for n in range(PAGES)))
    write_vectors("vectors/pages.parquet", PAGES, TOKENS)
    *_, importing = evaluate(1)  # which stores the pages
    result, seconds, peak = evaluate(QUERIES)
    costs = result["run"]["costs"]["bench"]["full"]
    print(
        f"{result['tasks'][0]['results'][0]['bytes'] / 2**30:.2f} GiB of vectors, {seconds:.1f} s"
    )
    print(f"{float(Path('kernel-seconds').read_text()) / seconds:.0%} of it in the kernel")
    print(f"{peak / 1e6:.0f} MB beyond mapped files ({importing / 1e6:.0f} MB while importing)")
    print(
        f"{1 / costs['queries_per_second']:.3f} s a query, {costs['latency_seconds']:.3f} s alone"
    )
