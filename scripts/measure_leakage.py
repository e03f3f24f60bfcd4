"""Plant copies of a benchmark's pages in a training set, scan it, and time the scan and the lookup.

Usage: measure_leakage.py FOLDER_OF_PDFS [EVERY_NTH_PAGE]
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

BENCH, STEP = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 1
pymupdf.TOOLS.mupdf_display_errors(False)


def scan(bench, folder):
    command = ["leakage", "scan", bench, "--train", folder, "--threads", "1", "--json"]
    process = subprocess.Popen(
        [sys.executable, "-m", "vdrfreeze", *command], stdout=subprocess.PIPE
    )
    audit = json.loads(process.stdout.read())
    rate = audit["training"]["rows"] / audit["run"]["seconds"]["scanning"]
    peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1000
    print(f"{folder} against {Path(bench).name}: {rate:,.1f} rows a second, {peak:.0f} MB")
    return audit


def planted():
    originals = {}
    Path("planted").mkdir()
    pages = [(p.name, n) for p in sorted(BENCH.rglob("*.pdf")) for n in range(len(pymupdf.open(p)))]
    for number, (name, index) in enumerate(pages[::STEP]):
        page = pymupdf.open(next(BENCH.rglob(name)))[index].get_pixmap(dpi=144).pil_image()
        for how, copy in COPIES.items() if phash.of_page(page.convert("L")) else ():
            Path("planted", file := f"{number}-{how}.png").write_bytes(
                saved(copy(page), compress_level=1)
            )
            originals[file] = f"{name}#page={index + 1}", how
    return originals


def queries(rows):
    words = [word for p in pymupdf.open(min(BENCH.rglob("*.pdf"))) for word in p.get_text().split()]
    with Path(f"{rows}.jsonl").open("w") as file:
        for _ in range(rows):
            print(json.dumps({"query": " ".join(random.choices(words or "abc", k=12))}), file=file)
    return file.name


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ["VDRFREEZE_HOME"] = f"{scratch}/home"
    originals, found, others = planted(), Counter(), set()
    for match in scan(BENCH, "planted")["matches"]:
        page, how = originals[match["train_place"]]
        if match["test_id"] == page:
            found[how, match["status"]] += 1
        elif match["status"] == "leak":
            others.add((*sorted((page, match["test_id"])), match["kind"], how, match["measure"]))
    print(
        len(originals),
        "copies:",
        *(f"\n  {how}, {s}: {n}" for (how, s), n in sorted(found.items())),
    )
    print("other pages that were called the same:", *sorted(others, key=str), sep="\n  ")
    scan("demo", "planted")
    for rows in (50_000, 500_000):
        scan(BENCH, queries(rows))

hashes = [
    row.tobytes() for row in np.random.default_rng(0).integers(0, 256, (350_000, 32), np.uint8)
]
lookup = phash.Lookup(hashes)
seconds = min(timeit.repeat(lambda: lookup.nearest(hashes[7], 64, 6), number=100, repeat=5)) / 100
print(f"a lookup among 350,000 fingerprints: {seconds * 1e3:.2f} ms")
