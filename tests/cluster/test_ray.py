import json
import signal
import time
from pathlib import Path

import pytest

from support import builders, library, nodes, texts, toy
from support.command import ask, run_apart, start

pytestmark = pytest.mark.skipif(not nodes.is_isolated(), reason="`just test-ray` isolates Ray")
INDEXES = ["--index=full", "--index=hac:k=1/2,w=0", "--index=full:bits=1,rescore=0/5"]


@pytest.fixture
def cluster(monkeypatch):
    for name, value in nodes.SETTINGS.items():
        monkeypatch.setenv(name, value)
    yield (started := nodes.Cluster())
    started.close()


def long_job(encoder):
    """Real PDFs where they are at hand, and enough other pages to take some seconds."""
    real = sorted(builders.SHARED.glob("mmlongbench-small/documents/*.pdf"))
    files = {path.name: path.read_bytes() for path in real} | {"long.pdf": toy.pdf(*range(300))}
    return ["eval", builders.write(builders.documents(), files), "--encoder", encoder, *INDEXES]


def blobs(home):
    return {path.name for path in Path(home).glob("store/blobs/*/*")}


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.parametrize("stage", ["rendering", "encoding"])
def test_two_workers_give_the_local_id_though_one_is_killed(cluster, encoder, new_home, stage):
    cluster.add("one")
    cluster.add("two")
    command = long_job(encoder)
    process = start(*command, "--ray", cluster.address, "--json")
    wait_for(lambda: len(blobs(cluster.home("two"))) > (0 if stage == "rendering" else 30), process)
    cluster.kill("two")
    out, error = process.communicate()
    assert (process.returncode, out[:1]) == (0, "{"), error + out[:999]
    assert ("worker was lost" in error) or stage == "rendering"
    assert not cluster.home("one").joinpath("keys").exists()
    assert blobs(cluster.home("one")) <= blobs("home")
    spread = json.loads(out)
    assert len(spread["run"]["devices"]) == 2 or stage == "rendering"
    new_home()
    assert ask(*command)["result_id"] == spread["result_id"]


def test_local_stops_at_ctrl_c_and_resumes(encoder, new_home):
    command = [*long_job(encoder), "--json"]
    process = start(*command, "--ray", "local")
    wait_for(lambda: len(blobs("home")) > 60, process)
    process.send_signal(signal.SIGINT)
    _, error = process.communicate()
    assert (process.returncode, "Traceback" in error) == (130, False)
    resumed = run_apart(*command, "--ray", "local").json
    new_home()
    whole = ask(*command[:-1])
    assert 0 < resumed["run"]["computed"]["rendering"] < whole["run"]["computed"]["rendering"]
    assert resumed["result_id"] == whole["result_id"]


def test_text_systems_give_the_local_ids(new_home):
    files = {"a.pdf": builders.text_pdf("red barn", "blue sky", ""), "b.pdf": toy.pdf(1, 2)}
    bench = builders.write("bench", files | {"questions.csv": builders.QUESTIONS})
    dense = texts.write_dense_package(Path("dense"))
    command = ["eval", bench, "--encoder=bm25", "--encoder", dense, "--fuse=rrf", "--dpi=36"]
    spread = run_apart(*command, "--json", "--ray", "local").json["results"]
    assert spread[0]["run"]["computed"]["reading_by_ocr"] == 3
    new_home()
    assert [one["result_id"] for one in ask(*command)["results"]] == [
        one["result_id"] for one in spread
    ]


def test_a_worker_with_another_renderer_is_refused(cluster, encoder, tmp_path):
    metadata = "Metadata-Version: 2.1\nName: pymupdf\nVersion: 1.0\n"
    builders.write("old", {"pymupdf-1.0.dist-info/METADATA": metadata})
    cluster.add("one", PYTHONPATH=str(tmp_path / "old"))
    command = ["eval", builders.documents(), "--encoder", encoder, "--ray", cluster.address]
    assert "pymupdf: 1.0 there" in run_apart(*command, code=3).err
    assert "no GPU" in run_apart(*command, "--device", "cuda", code=3).err
    assert not blobs(cluster.home("one"))


def test_a_model_in_its_own_library_and_a_reranker_run_on_the_cluster(cluster, new_home):
    cluster.add("one")
    builders.write("model", library.model_files())
    builders.write("reranker", library.reranker_files(modality="image"))
    models = ["--encoder=st:model", "--rerank=st:reranker", "--python", library.interpreter()]
    job = ["eval", builders.documents(), "--index=full", *models]
    here = ask(*job)["results"]
    new_home()
    spread = run_apart(*job, "--ray", cluster.address, "--json").json["results"]
    assert [result["result_id"] for result in spread] == [result["result_id"] for result in here]
    assert spread[1]["run"]["computed"]["reranking"] == 15


def test_cut_pages_are_counted_on_the_cluster(cluster):
    cluster.add("one")
    texts.beir({"long": "sky " * 100, "short": "barn"}, {"q": "barn"})
    builders.write("model", library.model_files(modality="text", tokenizer=True))
    model = ["--encoder=st:model", "--set=pages.windows=1", "--python", library.interpreter()]
    result = run_apart("eval", "bench", *model, "--ray", cluster.address, "--json").json
    (finding,) = result["tasks"][0]["findings"]
    assert (finding["examples"], "left 36 tokens" in finding["message"]) == (["long"], True)
