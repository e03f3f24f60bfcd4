import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import builders, toy
from support.command import ask, run
from support.results import Forger, lines, metrics
from vdrfreeze.answers import counting, scorers
from vdrfreeze.catalog import search
from vdrfreeze.formats.answers import Answers
from vdrfreeze.formats.task import Prediction, Question
from vdrfreeze.metrics.answers import FIGURES

QUESTIONS = """id,query,document,pages,answer
q1,red barn,a.pdf,1,The big red barn
q2,blue sky,a.pdf,2-3,東京都
q3,green hill,b.pdf,2,42
"""


def jsonl(name, rows):
    return builders.write(".", {name: "".join(f"{json.dumps(row)}\n" for row in rows)}) / name


def answered(name, answers):
    return jsonl(name, [{"id": key, "answer": answer} for key, answer in answers.items()])


def mark(scorer, gold, answer, form=None):
    return scorers.grade((scorer, Question("q", gold, {}, form), Prediction(answer))).values


def test_the_scorers_and_their_figures_have_the_same_names():
    assert scorers.SCORERS.keys() == FIGURES.keys()


@pytest.mark.parametrize(
    ("form", "gold", "answer", "score"),
    [
        ("Int", "3", "3.9", 1),
        ("Int", "1000", "1,000", 0),
        ("Int", "3", "inf", 0),
        ("Float", "18.29%", "0.1829", 1),
        ("Float", "0.45", "0", 1),
        ("Float", "$100 (about)", "100.9", 1),
        ("Float", "100", "101.1", 0),
        ("Str", "abcd", "abxy", 0),
        ("Str", "'Paris (France)'", "pariz", 4 / 5),
        ("Str", "Page 12", "page 13", 0),
        ("Str", "2019-05-01", "2019-05-02", 0),
        ("None", "Not answerable", "Answerable", 10 / 14),
        ("List", "['1','2']", "[2.0,1.0]", 0),
        ("List", "['1','2']", [2, 1], 1),
        ("List", "['apple','pear']", "['pears', 'apple']", 4 / 5),
        ("List", "['a']", "[a]", 0),
        ("List", "[]", "[]", 0),
        ("List", "['1']", "[open('made', 'w') and 1]", 0),
    ],
)
def test_mmlongbench(form, gold, answer, score):
    assert mark("mmlongbench", gold, answer, form)["accuracy"] == pytest.approx(score)
    assert not Path("made").exists()


def test_the_1082_rows():
    path = builders.real_data("mmlongbench-annotations") / "samples-1082.json"
    rows = json.loads(path.read_text())

    def scored(answer):
        return ask(
            "score",
            path,
            "--answers",
            answered("a.jsonl", {n: answer(r) for n, r in enumerate(rows)}),
        )

    abstaining = scored(lambda row: "Not answerable")
    assert (round(metrics(abstaining)["accuracy"], 4), metrics(abstaining)["f1"]) == (0.2061, 0)
    facets = abstaining["tasks"][0]["results"][0]["facets"]
    assert {name: part["queries"] for name, part in facets["evidence"].items()} == {
        "single-page": 494,
        "cross-page": 372,
        "unanswerable": 223,
    }
    (marks,) = Path(scored(lambda row: row["answer"])["path"]).glob("marks-*")
    wrong = [m["id"] for m in map(json.loads, marks.open()) if m["values"]["accuracy"] < 1]
    assert wrong == ["73", "210", "732", "734", "972"]
    floats = scored(lambda row: "0")["tasks"][0]["results"][0]["facets"]["answer_format"]["Float"]
    assert floats["metrics"]["accuracy"] == 17 / 159


def test_leaving_out_the_worst_answer_gains_nothing():
    golds = {"Int": "3", "Str": "blue", "None": "Not answerable", "Float": "1.5"}
    rows = [
        {"question": "?", "answer": gold, "answer_format": form} for form, gold in golds.items()
    ]
    builders.write("bench", {"samples.json": json.dumps(rows)})
    answers = {0: "3", 1: "Not answerable", 2: "Not answerable", 3: "9"}
    whole = ask("score", "bench", "--answers", answered("a.jsonl", answers))
    del answers[3]
    part = ask("score", "bench", "--answers", answered("b.jsonl", answers))
    expected = {"accuracy": 2 / 4, "precision": 1 / 2, "recall": 1 / 3, "f1": 2 / 5}
    assert metrics(whole) == metrics(part) == pytest.approx(expected)
    assert part["tasks"][0]["counts"] == {"expected": 4, "scored": 3, "missing": 1}
    assert "4 expected, 3 scored, 1 missing" in run("score", "bench", "--answers", "b.jsonl").out


@pytest.mark.parametrize(
    ("rule", "gold", "answer", "score"),
    [
        ("arxivqa", "B", "b) the second", 1),
        ("arxivqa", "B", " B", 0),
        ("arxivqa", "B", "", 0),
        ("slidevqa", "-5", "5", 1),
        ("slidevqa", "The two don't", "2 dont.", 1),
        ("slidevqa", "1,000", "1000", 1),
        ("slidevqa", "12%", "12", 1),
        ("infovqa", ["x", "y-z"], "Y z", 1),
        ("mp-docvqa", ["x", "5%"], "5%", 0),
        ("chartqa", "100", "105", 1),
        ("chartqa", "100", "105.1", 0),
        ("chartqa", "0.0", "1", 0),
        ("plotqa", 100.0, "104", 1),
        ("plotqa", "100", "104", 0),
    ],
)
def test_visrag(rule, gold, answer, score):
    assert mark(f"visrag-{rule}", gold, answer) == {"accuracy": score}


@pytest.mark.parametrize(
    ("reply", "strict", "lenient"),
    [
        (" 12\n", "12", "12"),
        ("There are 12", None, "12"),
        ("12.", None, "12"),
        ("1,000", None, "1,000"),
        ("</think>1,000", "1", "1,000"),
        ("<think>3 or 4</think>\n5 cars", "5", "5"),
        ("<think>3</think>So <|begin_of_box|>7 or 8<|end_of_box|>", "8", "3"),
        ("<think>about 9 of them</think>Many", None, "9"),
        ("²", None, None),
    ],
)
def test_the_two_parsers_of_counts(reply, strict, lenient):
    assert (counting.strict(reply), counting.lenient(reply)) == (strict, lenient)


@given(
    st.text()
    | st.floats()
    | st.lists(st.integers())
    | st.from_regex(r"[\[(0-9e.,'%-]+|9{400}", fullmatch=True)
)
def test_no_prediction_raises(answer):
    for form in ("Int", "Float", "Str", "List"):
        assert (
            0
            <= mark("mmlongbench", "[3]" if form == "List" else "3", answer, form)["accuracy"]
            <= 1
        )
    for name in scorers.SCORERS.keys() - {"omnidocbench"}:
        assert all(0 <= value < 1e31 for value in mark(name, 3, answer).values())


def test_unicbench_from_the_hub(hub):
    def label(*counts):
        asked = [{"question_id": n, "level": f"L{n + 1}", "count": c} for n, c in enumerate(counts)]
        return json.dumps({"type": "cars", "questions": asked}).encode()

    hub.repositories["rongchenggang/UNICBench"] = {
        "image/cars/a_label.json": label(10, 200, 0),
        "image/cars/a.jpg": b"never fetched",
        "image/cars/b_label.json": label(50),
        "text/code/c_label.json": label(7),
        "audio/d_label.json": label(1),
    }
    answers = {
        "image/cars/a_label.json#0": "11",
        "a_label.json#1": 160,
        "a_label.json#2": "Just 0",
        "c_label.json#0": 7,
    }
    result = ask("score", "unicbench", "--answers", answered("a.jsonl", answers))
    expected = {"success_rate": 2 / 4, "mae": 41 / 2, "mse": 1601 / 2, "mae_all": 91 / 4}
    expected |= {"hit@100": 0, "hit@90": 1 / 4, "hit@80": 2 / 4, "hit@90_parsed": 1 / 2}
    assert metrics(result).items() >= expected.items()
    assert (metrics(result, score=1)["hit@100"], metrics(result, task=1)["hit@100"]) == (1 / 4, 1)
    facets = result["tasks"][0]["results"][0]["facets"]
    assert (facets["difficulty"]["hard"]["metrics"]["mae"], facets["level"]["L1"]["queries"]) == (
        40,
        2,
    )
    assert "image/cars/a.jpg" not in hub.downloads
    run("verify", result["path"], "--depth", "inputs")
    assert ask("fetch", "unicbench/image")["tasks"][0]["counts"]["local"]["queries"] == 4
    assert (
        "--answers"
        in run("eval", "unicbench", "--encoder", toy.write_package(Path("e")), code=2).err
    )


def test_each_family_brings_its_scorer_and_its_answers(hub):
    def serve(source, split, **tables):
        hub.repositories[source.hub] = {
            f"{n}/{split}-0.parquet": builders.parquet(r) for n, r in tables.items()
        }

    (chart,), (hr,), (mono,) = (
        search.choose(n).tasks for n in ("visrag/chartqa", "vidore-v3/hr/en", "nayana/mono/ar")
    )
    asked, qrel = (
        {"query-id": "q", "query": "How many?"},
        {"query-id": "q", "corpus-id": "p", "score": 1},
    )
    serve(chart.source, "train", queries=[asked | {"answer": "100"}], qrels=[qrel])
    serve(mono.source, "test", queries=[asked], qrels=[qrel | {"answer": "103"}])
    serve(hr.source, "test", **{"english-queries": [asked], "english-qrels": [qrel]})
    serve(
        hr.answers, "test", queries=[{"query_id": 0, "query": "How many?", "answer": "103 people"}]
    )
    names = [chart.name, hr.name, mono.name]
    assert (
        "task column"
        in run("score", *names, "--answers", answered("a.jsonl", {"q": 103}), code=2).err
    )
    result = ask(
        "score",
        *names,
        "--answers",
        jsonl("a.jsonl", [{"task": n, "id": "q", "answer": 103} for n in names]),
    )
    assert [metrics(result, task) for task in range(3)] == [
        {"accuracy": 1},
        {"exact_match": 0, "f1": 2 / 3},
        {"exact_match": 1, "f1": 1},
    ]
    run("verify", result["path"], "--depth", "inputs")


def test_a_judges_grades_are_imported_and_a_missing_one_fails():
    builders.documents(questions=QUESTIONS)
    builders.write(".", {"a.csv": "id;answer;grade\nq1;barn;4.5 - good\nq2;sky;3\nq3;hill;\n"})
    assert "--judge" in run("score", "bench", "--answers", "a.csv", "--scorer", "judge", code=2).err
    result = ask("score", "bench", "--answers", "a.csv", "--judge", "a model")
    assert metrics(result) == {"accuracy": 1 / 3, "mean_grade": (4 + 3 + 1) / 3}
    assert (result["declared"]["judge"], result["tasks"][0]["counts"]["missing"]) == ("a model", 1)


def test_answers_on_a_fixed_retrieval(encoder):
    command = ["eval", builders.documents(questions=QUESTIONS), "--encoder", encoder]
    retrieval, other = ask(*command), ask(*command, "--dpi", 72)
    run("export", retrieval["path"], "--format", "contexts", "--top", 2, "--out", "given")
    contexts = [json.loads(line) for line in Path("given/contexts.jsonl").read_text().splitlines()]
    tops = [line["pages"][:2] for line in lines(retrieval, "rankings")]
    assert [[page["id"] for page in context["pages"]] for context in contexts] == tops
    assert all(Path("given", page["image"]).is_file() for c in contexts for page in c["pages"])

    answers = jsonl(
        "a.jsonl",
        [c | {"answer": a} for c, a in zip(contexts, ["a red barn!", "東京", 42], strict=True)],
    )
    builders.write(".", {"prompt.txt": "Be brief."})
    command = [
        "score",
        "bench",
        "--answers",
        answers,
        "--generator=m",
        "--prompt=@prompt.txt",
        "--decoding=t=0",
    ]
    result = ask(*command, "--retrieval", retrieval["path"])
    assert metrics(result) == pytest.approx({"exact_match": 1 / 3, "f1": (4 / 5 + 4 / 5 + 1) / 3})
    assert result["retrieval"] == retrieval["result_id"]
    assert (result["declared"]["prompt"], result["declared"]["decoding"]) == (
        "Be brief.",
        {"t": "0"},
    )
    assert ask(*command)["result_id"] != result["result_id"]
    assert "another retrieval" in run(*command, "--retrieval", other["path"], code=2).err


def test_verify_catches_an_edited_figure_and_an_edited_mark(key, new_home):
    builders.documents(questions=QUESTIONS)
    run(
        "score", "bench", "--answers", answered("a.jsonl", {"q3": "41"}), "--key", key, "--out", "r"
    )
    run("pack", "r", "--out", "r.tar.zst")
    new_home()
    verify = ["verify", "r", "--key", "key.pub"]
    run(*verify, "--depth", "inputs", code=3)
    run("unpack", "r.tar.zst")
    run(*verify, "--depth", "inputs")

    run(
        "score",
        "bench",
        "--answers",
        answered("b.jsonl", {"q3": "42"}),
        "--key",
        key,
        "--out",
        "better",
    )
    honest, forger = Forger("r", key).claims, Forger("better", key)
    forger.claims["tasks"][0]["predictions"] = honest["tasks"][0]["predictions"]
    forger.claims["result_id"] = msgspec.convert(forger.claims, Answers).identity
    forger.sign(mend_id=False)
    verify[1] = "better"
    run(*verify)
    assert "q3" in run(*verify, "--depth", "inputs", code=1).out
    forger.claims["tasks"][0]["results"][0]["metrics"]["f1"] = 0.9
    forger.sign(mend_id=False)
    assert "f1" in run(*verify, code=1).out


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("id,answer\nq1,a\nq1,b\n", "line 3"),
        ("id,answer\nx,a\n", "q1"),
        ("id,text\nq1,a\n", "answer"),
    ],
)
def test_a_bad_file_of_answers_is_named(content, said):
    builders.write(builders.documents(questions=QUESTIONS).parent, {"a.csv": content})
    error = run("score", "bench", "--answers", "a.csv", code=2).err
    assert "a.csv" in error and said in error
