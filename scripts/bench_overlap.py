"""Measure how busy a model is kept: a stand-in that sleeps 100 ms for a page of 768 x 4,096."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import vdrfreeze

PAGES, TOKENS, WIDTH, SECONDS = 160, 768, 4096, 0.1
VECTORS = np.random.default_rng(0).standard_normal((TOKENS + PAGES, WIDTH), np.float32)


class Sleeper:
    def encode_pages(self, images):
        time.sleep(SECONDS * len(images))
        return [VECTORS[image.width % PAGES :][:TOKENS] for image in images]

    def encode_queries(self, texts):
        return [VECTORS[len(text) :][:8] for text in texts]


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["VDRFREEZE_HOME"] = "home"
        Path("bench").mkdir()
        for number in range(PAGES):
            Image.new("RGB", (1700 + number, 2200), "white").save(f"bench/{number}.png")
        Path("bench/questions.csv").write_text("query,document\nany,0.png\n")
        result = vdrfreeze.evaluate("bench", Sleeper(), indexes="mean", progress=False)
    busy = PAGES * SECONDS / result["run"]["seconds"]["encoding_pages"]
    print(f"\nA model that takes {SECONDS} s a page is busy for {busy:.0%} of the encoding")
