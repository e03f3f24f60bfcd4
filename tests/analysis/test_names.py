"""`--name` and `--metric` on `eval` and `score`."""

from pathlib import Path

import pytest

from support import builders, texts
from support.command import ask, run


@pytest.fixture
def evaluation():
    return builders.random_vectors()


def test_a_name_is_signed_lies_outside_the_id_and_names_the_folder(evaluation):
    unnamed = ask(*evaluation)
    named = ask(*evaluation, "--name", "late")
    assert (named["run"]["name"], named["path"]) == ("late", "manifests/late")
    assert named["result_id"] == unnamed["result_id"]
    run("verify", "manifests/late")


def test_a_name_that_is_used_again_replaces_no_other_result_or_file(evaluation):
    builders.write("manifests/late", {"notes.txt": "mine"})
    paths = [
        ask(*evaluation, "--name", "late", "--index", index)["path"]
        for index in ("full", "full:bits=8", "full")
    ]
    assert paths == ["manifests/late-2", "manifests/late-3", "manifests/late-2"]


def test_a_name_cannot_lead_out_of_the_results_folder(evaluation):
    named = ask(*evaluation, "--name", "../../<b>up</b>")
    assert named["run"]["name"] == "../../<b>up</b>"
    assert Path(named["path"]) == Path("manifests/b-up-b")


@pytest.mark.parametrize("name", [" ", "x" * 201, "\udcff"])
def test_a_name_that_is_not_short_text_is_refused(evaluation, name):
    assert "1 to 200 characters" in run(*evaluation, "--name", name, code=2).err


def test_metric_chooses_the_columns_and_a_wrong_one_is_refused_before_any_work(evaluation):
    assert "no metric ndcg@101" in run(*evaluation, "--metric", "ndcg@101", code=2).err
    assert not Path("manifests").exists()
    shown = run(*evaluation, "--metric", "MRR@5", "--metric", "hit@1").out
    assert "index MRR@5 hit@1 overlap@10" in " ".join(shown.split())


def test_a_slip_for_windows_is_refused_and_a_name_that_is_taken_is_warned_of():
    bench = texts.beir({"a": "red barn", "b": "blue sky"}, {"q": "barn"})
    slip = run("eval", bench, "--encoder=dense-minilm", "--set=pages.window=1", code=2)
    assert "pages.windows=1" in slip.err
    command = ["eval", bench, "--encoder=bm25", "--name=mine"]
    assert "holds another" not in run(*command).err + run(*command).err
    assert "goes to manifests/mine-2" in run(*command, "--set=pages.k1=1").err
