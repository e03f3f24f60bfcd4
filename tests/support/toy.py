"""An encoder package small enough to work out by hand, and pages for it.

A page is four coloured squares, and its vector is their twelve channel values. A query's
vector is the sum of a fixed random vector for each of its characters.
"""

import hashlib
import io
import string

import numpy as np
import onnx
import pymupdf
from PIL import Image
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

ALPHABET = ["<other>", *string.printable]
TABLE = np.random.default_rng(0).normal(size=(len(ALPHABET), 12)).astype(np.float32)

VISION = "out = Flatten(pixel_values)"
SPEC = """version = 1
name = "toy"
family = "siglip"
width = 12
pages = {{ side = 2, resample = "box", mean = [0.5, 0.5, 0.5], std = [0.5, 0.5, 0.5] }}
queries = {{ prefix = "{prefix}" }}
files.tokenizer.path = "tokenizer.json"
files.vision.path = "vision.onnx"
files.text.path = "text.onnx"
"""


def write_package(folder, prefix="", vision=VISION):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "encoder.toml").write_text(SPEC.format(prefix=prefix))
    vocabulary = {character: number for number, character in enumerate(ALPHABET)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<other>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    tokenizer.save(str(folder / "tokenizer.json"))
    onnx.save(graph("float[N,3,2,2] pixel_values", vision), folder / "vision.onnx")
    text = graph(
        "int64[N,L] input_ids",
        """rows = Gather(table, input_ids)
           axes = Constant<value_ints = [1]>()
           out = ReduceSum<keepdims = 0>(rows, axes)""",
    )
    text.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    (folder / "text.onnx_data").unlink(missing_ok=True)
    onnx.save(text, folder / "text.onnx", save_as_external_data=True, location="text.onnx_data")
    return folder


def graph(inputs, body, output="float[N,12]"):
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    return onnx.parser.parse_model(f"{header} toy ({inputs}) => ({output} out) {{ {body} }}")


def colours(key):
    return np.frombuffer(hashlib.sha256(str(key).encode()).digest()[:12], np.uint8).reshape(2, 2, 3)


def png(key):
    Image.fromarray(colours(key)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def cell(key):
    """An image as the Hub's Parquet files hold it."""
    return {"bytes": png(key), "path": None}


def pdf(*keys):
    with pymupdf.open() as document:
        for key in keys:
            page = document.new_page(width=144, height=144)
            for (row, column), _ in np.ndenumerate(np.empty((2, 2))):
                square = (72 * column, 72 * row, 72 * column + 72, 72 * row + 72)
                page.draw_rect(square, color=None, fill=list(colours(key)[row, column] / 255))
        return document.tobytes(no_new_id=True)


def score(query, key):
    """The cosine that the package should give, worked out without it."""
    page = colours(key).transpose(2, 0, 1).ravel() / 127.5 - 1
    asked = sum(TABLE[ALPHABET.index(c) if c in ALPHABET else 0] for c in query)
    return float(page @ asked / np.linalg.norm(page) / np.linalg.norm(asked))


class Mine:
    """The toy package, in Python. It fails once it has encoded `lasts` pages."""

    batch_size = 2

    def __init__(self, prefix="", shade=0.0, lasts=100):
        self.prefix, self.shade, self.lasts = prefix, shade, lasts

    def encode_pages(self, images):
        self.lasts -= len(images)
        if self.lasts < 0:
            raise KeyboardInterrupt
        squares = [np.asarray(image.resize((2, 2), Image.Resampling.BOX)) for image in images]
        return [square.transpose(2, 0, 1).ravel() / 127.5 - 1 + self.shade for square in squares]

    def encode_queries(self, texts):
        return [sum(TABLE[ALPHABET.index(c)] for c in self.prefix + t) for t in texts]
