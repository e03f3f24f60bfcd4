"""Have a binary call the tests' stand-in server, and serve its page to label on."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from support import served, writer  # noqa: E402

EXPERIMENT = """version = 1
benchmarks = ["./acme"]
systems.served = {{ encoder = "openai:toy", set = {{ url = "{url}/v1" }} }}
systems.reranked = {{ rerank = "served", model = "cohere:toy", set = {{ url = "{url}/v2" }} }}
systems.parsed = {{ encoder = "bm25", text = "chunks.csv" }}
systems.live = {{ service = "live.toml" }}
"""
SERVICE = """version = 1
url = "{url}/search"
body = {{ text = "{{query}}" }}
hits = "hits"
document = "file"
page = "page"
"""

program = sys.argv[1]
server = served.Served()
server.routes["/search"] = lambda _: {"hits": [{"file": "pump-manual.pdf", "page": 1}]}
shutil.copytree(ROOT / "vdrfreeze/benchmarks/demo", "acme")
Path("trial.toml").write_text(EXPERIMENT.format(url=server.url))
Path("live.toml").write_text(SERVICE.format(url=server.url))
Path("chunks.csv").write_text("document,pages,text\npump-manual.pdf,1-2,the pump's seal\n")
subprocess.run([program, "run", "trial.toml", "--allow-host", server.host], check=True)
judge = ["judge", "manifests/trial", "--top=1", "--set=reads=text", *writer.serve(server)]
subprocess.run([program, *judge], check=True)

command = [program, "label", "manifests/trial", "--by=anyone"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as label:
    try:
        address = re.search(r"http\S+", label.stderr.readline())[0]
        assert b"<html" in build_opener(ProxyHandler({})).open(address).read()
    finally:
        label.terminate()
