"""Flags, experiment files and Python can say the same, and get the same ids."""

from pathlib import Path

import pytest
import pytrec_eval

import vdrfreeze
from support import builders, texts
from support.command import ask, run
from support.results import lines


def experiment(keys, systems):
    Path("trial.toml").write_text(
        f'version = 1\nbenchmarks = ["./bench"]\n{keys}\n[systems]\n{systems}'
    )
    return "trial.toml"


def ids(printed):
    return [result["result_id"] for result in printed.get("results", [printed])]


def text_bench(questions="query,document,pages\npump,a.pdf,1\nferry fees,a.pdf,2\n"):
    return builders.write(
        "bench", {"a.pdf": builders.text_pdf("pump", "ferry"), "questions.csv": questions}
    )


def test_one_system_has_its_own_text_and_indexes():
    dense = str(texts.write_dense_package(Path("dense")))
    own = ["bm25:text=layer", "dense:index=full:bits=1", "pages.k1=1.2"]
    flags = ["--encoder=bm25", "--encoder", dense, *(f"--set={one}" for one in own)]
    by_flags = ask("eval", text_bench(), *flags)
    scores = [result["tasks"][0]["results"][0] for result in by_flags["results"]]
    assert [(s["text"]["mode"], s["index"]) for s in scores] == [
        ("layer", "full"),
        ("auto", "full:bits=1"),
    ]
    tables = """a = { encoder = "bm25", text = "layer", set = { pages.k1 = 1.2 } }
                b = { encoder = "dense", indexes = ["full:bits=1"] }"""
    systems = {
        "a": {"encoder": "bm25", "text": "layer", "set": {"pages.k1": 1.2}},
        "b": {"encoder": dense, "indexes": ["full:bits=1"]},
    }
    assert ids(ask("run", experiment("", tables))) == ids(by_flags)
    assert ids(vdrfreeze.evaluate("bench", systems=systems, progress=False)) == ids(by_flags)
    assert ids(vdrfreeze.evaluate("bench", ["bm25", dense], settings=own)) == ids(by_flags)


def test_scenes_leakage_and_corrections_are_keys_too(encoder):
    Path(builders.documents()).rename("bench")
    asked = Path("bench/questions.csv").read_text().splitlines()[1].split(",")[0]
    Path("train.csv").write_text(f"query\n{asked}\n")
    run("leakage", "scan", "bench", "--train=train.csv", "--out=audit", code=None)
    flags = ask("eval", "bench", "--encoder=toy", "--degrade=skew", "--seed=3", "--leakage=audit")
    assert [task["variant"] for task in flags["tasks"]][-1] == "unleaked"
    keys = 'degrade = ["skew"]\nseed = 3\nleakage = "audit"'
    assert ids(ask("run", experiment(keys, 'toy.encoder = "toy"'))) == ids(flags)
    by_python = vdrfreeze.evaluate("bench", "toy", degrade="skew", seed=3, leakage="audit")
    assert ids(by_python) == ids(flags)
    wrong = run("run", experiment('degrade = ["x"]\nverdicts = "y"', "toy.encoder = 3"), code=2)
    assert all(part in wrong.err for part in ("degrade", "verdicts", "[systems.toy]"))


def test_a_folder_is_read_in_the_same_way_by_all_three():
    text_bench("Frage,document,pages,team\npump,a.pdf,0,x\nferry fees,a.pdf,1,y\n")
    flags = ["--column=query=Frage", "--first-page=0", "--facet=team"]
    by_flags = ask("eval", "bench", "--encoder=bm25", *flags)
    assert by_flags["tasks"][0]["results"][0]["metrics"]["hit@1"] == 1
    keys = 'columns.query = "Frage"\nfirst_page = 0\nfacets = ["team"]'
    assert ids(ask("run", experiment(keys, 'a.encoder = "bm25"'))) == ids(by_flags)
    reading = {"columns": {"query": "Frage"}, "first_page": 0, "facets": "team"}
    assert ids(vdrfreeze.evaluate("bench", "bm25", **reading)) == ids(by_flags)


def test_python_scores_a_run_as_score_does():
    Path("a.trec").write_text("0 Q0 a.pdf#page=1 1 2.0 x\n1 Q0 a.pdf#page=1 1 2.0 x\n")
    by_flags = ask("score", text_bench(), "--run=a.trec")
    assert ids(vdrfreeze.evaluate("bench", run="a.trec")) == ids(by_flags)


def test_run_takes_a_folder_with_no_judgments():
    builders.write(
        "bench", {"a.pdf": builders.text_pdf("pump", "ferry"), "queries.txt": "the pump\nferry\n"}
    )
    systems = 'a.encoder = "bm25"\nb = { encoder = "bm25", set.pages.b = 0 }\nc.fuse = ["a", "b"]'
    survey = ask("run", experiment("", systems))["survey"]
    assert [row["system"] for row in survey["rows"]] == ["a", "b"]
    same = ask("eval", "bench", "--encoder=bm25")
    assert Path(survey["sheet"]).read_text() == Path(same["sheet"]).read_text()


def test_a_hub_name_without_its_prefix_is_told_the_prefix():
    assert "write st:some-org/model" in run("eval", "demo", "--encoder=some-org/model", code=2).err
    assert "write st:a/b" in run("run", experiment("", 'a.encoder = "a/b"'), code=2).err


@pytest.mark.parametrize(
    ("metric", "theirs"),
    [
        ("recall@50", "recall_50"),
        ("ndcg@7", "ndcg_cut_7"),
        ("precision@2", "P_2"),
        ("map@33", "map_cut_33"),
    ],
)
def test_any_cut_off_is_a_metric_for_every_command(metric, theirs):
    command = [*builders.random_vectors(pages=120, tokens=3), "--index=full", "--index=mean"]
    result = ask(*command, "--out=result")
    grades = {line["query"]: dict(line["grades"]) for line in lines(result, "judgments")}
    ranked = {
        line["query"]: {page: -float(rank) for rank, page in enumerate(line["pages"])}
        for line in lines(result, "rankings")
    }
    by_query = pytrec_eval.RelevanceEvaluator(grades, {theirs}).evaluate(ranked)
    mean = sum(values[theirs] for values in by_query.values()) / len(by_query)
    expected = pytest.approx(mean)

    rows = ask("show", "result", "--metric", metric)["rows"]
    assert next(row["value"] for row in rows if row["index"] == "full") == expected
    assert ask("compare", "result", "--metric", metric)["differences"][0]["a"] == expected
    assert metric in vdrfreeze.load("result", metric=metric).queries.column_names
    again = ask(*command, "--metric", metric)
    assert again["tasks"][0]["results"][0]["metrics"][metric] == expected
    assert again["result_id"] == result["result_id"]
    for floor, code in ((mean - 1e-9 if mean else 0, 0), (mean + 1e-9, 1)):
        rules = f'floors = [{{ metric = "{metric}", at_least = {floor} }}]'
        Path("policy.toml").write_text(f"allow_unpinned = true\nallow_imported = true\n{rules}")
        run("verify", "result", "--policy=policy.toml", code=code)


def test_settings_may_be_a_dict():
    bench = texts.beir({"p": "red barn"}, {"q": "barn"})
    given = [["pages.k1=1", "bm25:text=provided"], {"pages.k1": 1, "bm25:text": "provided"}, ()]
    listed, mapped, plain = (
        vdrfreeze.evaluate(bench, "bm25", settings=one)["result_id"] for one in given
    )
    assert listed == mapped != plain


@pytest.mark.parametrize(
    "keywords",
    [
        {"systems": ["bm25"]},
        {"systems": {"a": object()}},
        {"columns": ["a=b"]},
        {"encoder": dict},
        {"seed": -1},
        {"encoder": "bm25", "indexes": "nonsense"},
    ],
)
def test_a_mistaken_keyword_is_bad_input(keywords):
    with pytest.raises(vdrfreeze.BadInput):
        vdrfreeze.evaluate(builders.documents(), **keywords)


def test_no_mistake_in_an_experiment_hides_another():
    top = 'version = 1\nbenchmarks = ["nope"]\nprotocols = ["mtb"]\ncolums = 1\n'
    systems = '[systems.a]\nencoder = "bm25"\nset.pages.k9 = 1\n[systems.b]\nrun = "no.trec"\n'
    Path("e.toml").write_text(top + systems)
    said = run("run", "e.toml", code=2).err
    assert "5 mistakes" in said and all(
        w in said for w in ("nope", "mtb", "colums", "k9", "no.trec")
    )
