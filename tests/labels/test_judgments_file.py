"""`judgments.csv`, sheets that people filled, and other tools' test sets."""

import csv
import json
from pathlib import Path

import pytest

from support import builders, texts, toy
from support.command import ask, run
from support.results import Forger, findings, lines, metrics

HEADER = "query,page,grade,by\n"


def grades(result, task=0):
    return {one["query"]: dict(one["grades"]) for one in lines(result, "judgments", task)}


def evaluate(encoder, rows, header=HEADER, **files):
    builders.write("bench", {"judgments.csv": header + rows} | files)
    return ask("eval", "bench", "--encoder", encoder, "--index=full")


def test_it_adds_to_the_questions_and_a_person_overrules_a_model(encoder):
    builders.documents()
    rows = "0,b.pdf#page=1,0,ann\n0,b.pdf#page=1,2,model:m\n"
    rows += "0,a.pdf#page=1,0,model:m\n1,b.pdf#page=1,,ann\n"
    result = evaluate(encoder, rows)
    assert grades(result)["0"] == {"a.pdf#page=1": 1, "b.pdf#page=1": 0}
    assert "b.pdf#page=1" not in grades(result)["1"]
    assert "model_judges" not in result["tasks"][0]
    run("verify", result["path"], "--depth=encoder", "--from=bench", "--from", encoder)


def test_it_stands_in_for_qrels_and_for_the_pages_of_a_list_of_queries(encoder):
    builders.write("bench", {"a.pdf": toy.pdf("a", "b"), "queries.txt": "red\nblue\n"})
    result = evaluate(encoder, "1,a.pdf#page=2,full,ann\n")
    assert grades(result) == {"1": {"a.pdf#page=2": 2}}
    assert findings(result["tasks"][0]) == {"unjudged-queries": 1}
    (texts.beir({"p": "red"}, {"q": "red"}, folder="text") / "qrels/test.tsv").unlink()
    builders.write("text", {"judgments.csv": HEADER + "q,p,1,ann\n"})
    assert metrics(ask("eval", "text", "--encoder=bm25"))["ndcg@10"] == 1


def test_grades_follow_their_question_when_rows_move(encoder):
    builders.write("bench", {"a.pdf": toy.pdf("a", "b"), "queries.txt": "blue\n"})
    rows = "0,a.pdf#page=1,2,ann,red\n1,a.pdf#page=2,2,ann,blue\n1,gone.pdf#page=1,2,ann,blue\n"
    result = evaluate(encoder, rows, "query,page,grade,by,question\n")
    assert grades(result) == {"0": {"a.pdf#page=2": 2}}
    assert findings(result["tasks"][0]) == {"stale-judgments": 2}


def test_a_models_labels_are_marked_everywhere_and_need_a_policys_leave(encoder, key):
    builders.write(builders.documents(), {"judgments.csv": HEADER + "0,b.pdf#page=1,2,model:m\n"})
    shown = run("eval", "bench", "--encoder", encoder, "--key", key, "--out=r").out
    run("report", "r", "--key", f"{key}.pub", "--out=r.html")
    others = [
        ["show", "r"],
        ["verify", "r", "--key", f"{key}.pub"],
        ["compare", "r"],
        ["show", "r", "--format=csv"],
    ]
    for text in (shown, Path("r.html").read_text(), *(run(*command).out for command in others)):
        assert "model-labelled" in text
    rules = f'keys = ["{key}.pub"]\nallow_unpinned = true\n'
    Path("policy.toml").write_text(rules)
    assert "allow_model_labels" in run("verify", "r", "--policy=policy.toml", code=1).out
    Path("policy.toml").write_text(f"{rules}allow_model_labels = true\n")
    run("verify", "r", "--policy=policy.toml")
    forger = Forger("r", key)
    del forger.claims["tasks"][0]["model_judges"]
    forger.sign()
    assert "not marked" in run("verify", "r", "--key", f"{key}.pub", code=1).out


def test_the_same_file_makes_a_variant(encoder):
    Path("j.csv").write_text(HEADER + "0,b.pdf#page=1,2,model:m\n0,b.pdf#page=2,0,ann\n")
    result = ask("eval", builders.documents(), "--encoder", encoder, "--verdicts=j.csv")
    assert grades(result, 1)["0"] == {"a.pdf#page=1": 1, "b.pdf#page=1": 2, "b.pdf#page=2": 0}
    assert [task.get("model_judges") for task in result["tasks"]] == [None, ["model:m"]]
    run("verify", result["path"], "--depth=inputs")


def test_a_sheet_round_trips_and_its_empty_rows_are_not_judged(encoder):
    queries = ["-20 C", "'=1", "two\nlines"]
    table = texts.jsonl({"query": query} for query in queries)
    builders.write("bench", {"+a.pdf": toy.pdf("a", "b"), "queries.jsonl": table})
    sheet = Path(ask("eval", "bench", "--encoder", encoder)["sheet"])
    Path("bench/questions.csv").write_bytes(sheet.read_bytes())
    assert "no query with a judged page" in run("eval", "bench", "--encoder", encoder, code=2).err
    with sheet.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    with Path("bench/questions.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"relevance": "1" * (row["pages"] == "1")} for row in rows)
    result = ask("eval", "bench", "--encoder", encoder)
    assert list(grades(result).values()) == [{"+a.pdf#page=1": 1}] * 3
    run("export", result["path"], "--format=contexts", "--out=c")
    assert [
        json.loads(one)["query"] for one in Path("c/contexts.jsonl").read_text().splitlines()
    ] == queries


def test_llamaindexs_data_set_is_a_benchmark():
    data = {
        "queries": {"q": "red barn"},
        "corpus": {"a": "blue sky", "b": "a red barn"},
        "relevant_docs": {"q": ["b"]},
    }
    files = {
        "val_dataset.json": json.dumps(data | {"mode": "text"}),
        "train_dataset.json": json.dumps(data),
        "source.pdf": builders.text_pdf("a red barn"),
    }
    result = ask("eval", builders.write("bench", files), "--encoder=bm25")
    assert (
        metrics(result)["ndcg@10"] == 1
        and result["tasks"][0]["files"]["qrels"][0]["path"] == "val_dataset.json"
    )
    run("verify", result["path"], "--depth=encoder")


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_quotations_are_found_in_the_pages(form):
    pages = [
        "Replace the seal every spring,",
        "and keep the receipt for two years.",
        "Ferries run hourly in winter.",
    ]
    quoted = {
        "seal": [
            "<1-hop>\n\nreplace the **seal** every\nspring, and keep the receipt for two years"
        ],
        "ferries": ["Ferries run hourly"],
        "absent": ["Nothing of this kind is in the manual"],
    }
    table = texts.jsonl(
        {"user_input": query, "reference_contexts": own} for query, own in quoted.items()
    )
    if form == "csv":
        table = "user_input,reference_contexts\n" + "".join(
            f'{q},"{own}"\n' for q, own in quoted.items()
        )
    bench = builders.write("bench", {"m.pdf": builders.text_pdf(*pages), f"testset.{form}": table})
    result = ask("eval", bench, "--encoder=bm25")
    assert grades(result) == {"0": {"m.pdf#page=1": 1, "m.pdf#page=2": 1}, "1": {"m.pdf#page=3": 1}}
    assert findings(result["tasks"][0])["unfound-quotations"] == 1
    run("verify", result["path"], "--depth=inputs")


def test_a_rewritten_question_loses_its_grades_and_a_tidied_one_keeps_them():
    files = {
        "m.pdf": builders.text_pdf("pump", "boiler"),
        "questions.csv": "id,query\na,Pump  warranty?\nb,price of the boiler\n",
        "judgments.csv": "query,page,grade,question\n"
        "a,m.pdf#page=1,2,pump warranty\nb,m.pdf#page=1,2,price of the pump\n",
    }
    result = ask("eval", builders.write("bench", files), "--encoder=bm25")
    assert grades(result) == {"a": {"m.pdf#page=1": 2}}


@pytest.mark.parametrize(
    ("mark", "model"),
    [
        ({"synthesizer_name": "single_hop"}, "model:ragas"),
        ({"query_by": {"type": "ai", "model_name": "m"}}, "model:m"),
        ({"query_by": {"type": "human"}}, None),
    ],
)
def test_a_generated_test_set_is_marked_as_a_models(mark, model):
    table = texts.jsonl(
        [{"query": "seal", "reference_contexts": ["Replace the seal yearly"]} | mark]
    )
    files = {"m.pdf": builders.text_pdf("Replace the seal yearly"), "testset.jsonl": table}
    (task,) = ask("eval", builders.write("bench", files), "--encoder=bm25")["tasks"]
    assert task.get("model_judges") == (model and [model])
