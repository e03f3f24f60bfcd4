"""Plant copies of a benchmark's pages in a training set, scan it, and time the scan and the lookup.

Usage: measure_leakage.py FOLDER_OF_PDFS [EVERY_NTH_PAGE]
       measure_leakage.py templated [PROGRAM]

The second form times scans of templated questions. PROGRAM is another vdrfreeze to time instead.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import timeit
from collections import Counter
from pathlib import Path

import numpy as np
import pymupdf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.copies import COPIES, saved
from vdrfreeze.leakage import phash


def scan(bench, training):
    """Run a one-thread leakage scan, print its speed and peak memory, and return its audit."""
    command = ["leakage", "scan", bench, "--train", training, "--threads", "1", "--json"]
    process = subprocess.Popen(
        [sys.executable, "-m", "vdrfreeze", *command], stdout=subprocess.PIPE
    )
    audit = json.loads(process.stdout.read())
    rate = audit["training"]["rows"] / audit["run"]["seconds"]["scanning"]
    _, _, usage = os.wait4(process.pid, 0)
    peak = usage.ru_maxrss / 1000
    print(f"{training} against {Path(bench).name}: {rate:,.1f} rows a second, {peak:.0f} MB")
    return audit


def plant_copies(bench, step):
    """Write each kind of copy of every `step`th page into planted/, except of blank pages.

    Return the original page's id and the kind of copy, by the copy's file name.
    """
    originals = {}
    Path("planted").mkdir()
    pages = [
        (path.name, index)
        for path in sorted(bench.rglob("*.pdf"))
        for index in range(len(pymupdf.open(path)))
    ]
    for number, (name, index) in enumerate(pages[::step]):
        document = pymupdf.open(next(bench.rglob(name)))
        page = document[index].get_pixmap(dpi=144).pil_image()
        if phash.hash_page(page.convert("L")) is None:
            continue
        for kind, copy in COPIES.items():
            file = f"{number}-{kind}.png"
            Path("planted", file).write_bytes(saved(copy(page), compress_level=1))
            originals[file] = (f"{name}#page={index + 1}", kind)
    return originals


def write_queries(bench, rows):
    """Write a table of queries made of random words of the first PDF, and return its name."""
    document = pymupdf.open(min(bench.rglob("*.pdf")))
    words = [word for page in document for word in page.get_text().split()]
    with Path(f"{rows}.jsonl").open("w") as file:
        for _ in range(rows):
            query = " ".join(random.choices(words or "abc", k=12))
            print(json.dumps({"query": query}), file=file)
    return file.name


def print_recall(originals, matches):
    """Print how many copies of each kind were found, and the other pages that were called leaks."""
    found = Counter()
    others = set()
    for match in matches:
        page, kind = originals[match["train_place"]]
        if match["test_id"] == page:
            found[kind, match["status"]] += 1
        elif match["status"] == "leak":
            others.add((*sorted((page, match["test_id"])), match["kind"], kind, match["measure"]))
    lines = [f"\n  {kind}, {status}: {count}" for (kind, status), count in sorted(found.items())]
    print(len(originals), "copies:", *lines)
    print("other pages that were called the same:", *sorted(others, key=str), sep="\n  ")


def time_lookup():
    """Print the time of one lookup among 350,000 random perceptual hashes."""
    rows = np.random.default_rng(0).integers(0, 256, (350_000, 32), np.uint8)
    hashes = [row.tobytes() for row in rows]
    lookup = phash.PageLookup(hashes)
    timings = timeit.repeat(lambda: lookup.nearest(hashes[7], 64, 6), number=100, repeat=5)
    seconds = min(timings) / 100
    print(f"a lookup among 350,000 fingerprints: {seconds * 1e3:.2f} ms")


def templated_questions(count, seed):
    """Return questions from one template, which differ in a company, a figure and a year."""
    draw = random.Random(seed)
    syllables = ["al", "bor", "cen", "dyn", "ex", "fin", "gro", "hel", "ion", "kor", "lum", "mar"]
    figures = ["revenue", "net income", "operating margin", "headcount", "debt", "cash flow"]
    return [
        f"What was the {draw.choice(figures)} of {''.join(draw.choices(syllables, k=3)).title()} "
        f"in fiscal year {draw.randint(1990, 2025)}, according to its annual report?"
        for _ in range(count)
    ]


def time_templated(program):
    """Print the CPU time of scanning N questions against N, with each audit's id.

    The scan of 10 shows what a command costs whatever its size.
    """
    seconds = {}
    for count in (10, 1000, 10_000):
        bench = Path(f"test-{count}")
        bench.mkdir()
        tests = enumerate(templated_questions(count, seed=0))
        (bench / "queries.csv").write_text("id,query\n" + "".join(f'{n},"{q}"\n' for n, q in tests))
        (bench / "corpus.csv").write_text("id\npage\n")
        (bench / "qrels.txt").write_text("".join(f"{n} 0 page 1\n" for n in range(count)))
        rows = [json.dumps({"query": query}) for query in templated_questions(count, seed=1)]
        Path("train.jsonl").write_text("\n".join(rows))
        command = ["leakage", "scan", bench, "--train", "train.jsonl", "--threads", "1", "--json"]
        process = subprocess.Popen([*program, *command], stdout=subprocess.PIPE)
        audit = json.loads(process.stdout.read())
        _, _, usage = os.wait4(process.pid, 0)
        seconds[count] = usage.ru_utime + usage.ru_stime
        found = f"{len(audit['matches']):,} matches, {audit['result_id'][:19]}"
        print(f"{count:,} against {count:,}: {seconds[count]:.2f} CPU seconds, {found}")
    net = (seconds[10_000] - seconds[10]) / (seconds[1000] - seconds[10])
    print(f"{seconds[10_000] / seconds[1000]:.1f} times as long; {net:.1f} without the fixed cost")


def main():
    """Run every measurement, in a temporary folder that has a store of its own."""
    bench = Path(sys.argv[1]).resolve()
    pymupdf.TOOLS.mupdf_display_errors(False)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["VDRFREEZE_HOME"] = f"{scratch}/home"
        if sys.argv[1] == "templated":
            time_templated(sys.argv[2:] or [sys.executable, "-m", "vdrfreeze"])
            return
        originals = plant_copies(bench, int(sys.argv[2]) if len(sys.argv) > 2 else 1)
        print_recall(originals, scan(bench, "planted")["matches"])
        scan("demo", "planted")
        for rows in (50_000, 500_000):
            scan(bench, write_queries(bench, rows))
    time_lookup()


if __name__ == "__main__":
    main()
