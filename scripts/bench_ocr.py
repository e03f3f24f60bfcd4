"""Race our OCR against RapidOCR's own steps and Tesseract's program. `just bench` runs this.

All read the same pages on one core. A page's text layer is taken as the truth, and the accuracy is
the F1 of its words. Give folders of PDFs, or none for the demo's. RapidOCR's own steps, on
unchanged weights, are how a result before revision 5 of the rules was read.
"""

import os
import re
import resource
import shutil
import subprocess
import sys
import unicodedata
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pymupdf
from PIL import Image

from vdrfreeze.content.text import pp_ocr
from vdrfreeze.workspace.runtime import subnormals
from vdrfreeze.workspace.runtime.graph import CPU, Graph

DEMO = Path(__file__).parents[1] / "vdrfreeze/benchmarks/demo"
PAGES_OF_EACH = 2
DPI = 144


def pages_in(folders):
    """Yield the image and the text of some pages of each PDF."""
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*.pdf")):
        printed = [page for page in pymupdf.open(path) if len(page.get_text()) > 200]
        for page in printed[1 :: len(printed) // PAGES_OF_EACH or 1][:PAGES_OF_EACH]:
            yield page.get_pixmap(dpi=DPI), page.get_text()


def words(text):
    return Counter(re.findall(r"\w+", unicodedata.normalize("NFKC", text).lower()))


def pp_ocr_reader(narrows):
    folder = Path(find_spec("rapidocr").origin).parent / "models"
    graphs = [Graph(folder / pin.path, CPU) for pin in pp_ocr.MODELS.values()]
    reader = pp_ocr.LineReader(*graphs, pp_ocr.LONG_SIDE, 0, narrows)

    def read(pixmap):
        image = Image.frombytes("RGB", (pixmap.width, pixmap.height), pixmap.samples)
        return " ".join(word.text for line in pp_ocr.read(reader, image).lines for word in line)

    return read


def tesseract(pixmap):
    command = ["tesseract", "-", "-", "--dpi", str(DPI)]
    one_core = os.environ | {"OMP_THREAD_LIMIT": "1"}
    done = subprocess.run(
        command, input=pixmap.tobytes("ppm"), capture_output=True, env=one_core, check=True
    )
    return done.stdout.decode()


def cpu_seconds():
    return sum(
        sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )


if __name__ == "__main__":
    readers = {"ours": pp_ocr_reader(narrows=True)}
    with patch.object(subnormals, "zeroed", return_value=subnormals.Zeroed(None, {})):
        readers["RapidOCR's steps"] = pp_ocr_reader(narrows=False)
    if shutil.which("tesseract"):
        readers["Tesseract"] = tesseract
    pages = list(pages_in(sys.argv[1:] or [DEMO]))
    seconds, right, total = Counter(), Counter(), Counter()
    for pixmap, truth in pages:
        for name, read in readers.items():
            start = cpu_seconds()
            found = words(read(pixmap))
            seconds[name] += cpu_seconds() - start
            right[name] += 2 * (found & words(truth)).total()
            total[name] += found.total() + words(truth).total()
    print(f"\nOCR of {len(pages)} pages")
    for name in readers:
        print(
            f"  {name:<18}{seconds[name] / len(pages):5.2f} CPU s a page, "
            f"{seconds[name] / seconds['ours']:.2f}x our time, F1 {right[name] / total[name]:.4f}"
        )
