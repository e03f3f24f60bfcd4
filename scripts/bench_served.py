"""Time a served encoder with its requests in flight, beside one request at a time.

The server is the tests' stand-in, in a process of its own. It takes 100 ms for each request.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import vdrfreeze

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import served, texts

PAGES = 6400


def serve(pipe):
    server = served.Served()
    server.before = lambda _: time.sleep(0.1)
    pipe.send(server.url)
    pipe.recv()


def seconds(url, **settings):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["VDRFREEZE_HOME"] = f"{folder}/home"
        bench = texts.beir({f"p{n}": f"page {n}" for n in range(PAGES)}, {"q": "page 1"})
        settings["url"] = f"{url}/v1"
        result = vdrfreeze.evaluate(bench, "openai:toy", settings=settings, progress=False)
    return result["run"]["seconds"]["encoding_pages"]


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=[theirs], daemon=True).start()
    url = ours.recv()
    alone, together = seconds(url, in_flight=1), seconds(url)
    print(f"{PAGES} pages: {alone:.1f} s one at a time, {together:.1f} s by default")
    print(f"{alone / together:.1f} times as fast")
