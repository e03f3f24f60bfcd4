"""Conclusions are as sure as they say: in `show`, `compare`, `report` and the gate."""

import base64
import json
import re
import shutil
from pathlib import Path

import pytest

from support import builders, texts, toy
from support.command import ask, run
from support.ocr import use_ocr
from support.results import Forger

WORDS = [
    "pump",
    "valve",
    "belt",
    "motor",
    "gasket",
    "filter",
    "sensor",
    "bearing",
    "nozzle",
    "piston",
]


def trec(hits):
    """A run that ranks each query's page first, or else a page that is no answer."""
    return "".join(f"{query} Q0 {page} 1 1 x\n" for query, page in hits.items())


def table(*arguments):
    shown = ask("show", *arguments)
    return shown["tables"][0], {row["name"]: row for row in shown["rows"]}


def by_documents(count):
    """`b` misses all 10 questions on one document, and is otherwise as good as `a`."""
    pdfs = {f"d{d}.pdf": builders.text_pdf(*(f"{d} {w}" for w in WORDS)) for d in range(count)}
    pages = {f"q{d}-{n}": f"d{d}.pdf#page={n + 1}" for d in range(count) for n in range(10)}
    rows = "".join(f"{q},about {q},{page.replace('#page=', ',')}\n" for q, page in pages.items())
    builders.write("bench", pdfs | {"questions.csv": "id,query,document,pages\n" + rows})
    missed = {query: "d1.pdf#page=1" for query in pages if query.startswith("q0-")}
    for name, hits in (("a", pages), ("b", pages | missed)):
        builders.write(".", {"run.trec": trec(hits)})
        run("score", "bench", "--run=run.trec", "--name", name)


def test_one_document_of_many_is_one_piece_of_evidence():
    by_documents(12)
    about, rows = table()
    assert rows["b"]["tied_with_best"] and "12 documents are resampled" in about["resampled"]
    (row,) = ask("compare", "manifests/a", "manifests/b")["differences"]
    assert row["p"] == 1 and row["interval"][0] < -0.15
    assert rows["a"]["interval"][0] < 0.85  # though it finds all 120
    assert "too few documents (12)" in about["conclusion"]


def test_nothing_is_chosen_among_systems_that_find_nothing():
    for k1 in (1, 2):
        run("eval", manual(["valve,a.pdf,1"]), "--encoder=bm25", f"--set=pages.k1={k1}")
    assert table()[0]["choice"] is None


def test_with_few_documents_the_conclusion_is_about_those_only():
    by_documents(4)
    about, rows = table()
    assert not rows["b"]["tied_with_best"]
    assert "about these 4 documents only" in about["conclusion"]


def test_a_question_and_its_translations_count_once_also_at_the_gate(key):
    toml = '[acme]\nlayout = "beir"\n'
    files = {"corpus.csv": "corpus-id\n" + "".join(f"p{n}\n" for n in range(21))}
    for language in ("en", "fr", "de", "it", "pt", "es"):
        ids = {f"{language}{n}": f"p{n}" for n in range(20)}
        files[f"{language}.csv"] = "query-id,query\n" + "".join(f"{q},about {q}\n" for q in ids)
        files[f"{language}.tsv"] = "".join(f"{q} 0 {page} 1\n" for q, page in ids.items())
        roles = f'corpus = ["corpus.csv"], queries = ["{language}.csv"], qrels = ["{language}.tsv"]'
        toml += f"[acme.tasks.{language}]\nfiles = {{ {roles} }}\n"
        toml += "translated = true\n" * (language != "en")
        for name, misses in (("a", [0]), ("b", [1, 2, 3, 4])):
            hits = ids | {f"{language}{n}": "p20" for n in misses}
            builders.write(f"runs-{name}", {f"acme/{language}.trec": trec(hits)})
    builders.write("acme", files | {"benchmark.toml": toml})
    for name in "ab":
        run("score", "./acme", "--run", f"runs-{name}", "--name", name, "--key", key)
    about, rows = table("--key=key.pub")
    assert rows["b"]["p_corrected"] == pytest.approx(12 / 32)  # 4 wins and 1 loss
    assert "20 questions" in about["resampled"]
    assert ask("compare", "manifests/a", "manifests/b")["differences"][0]["p"] == 12 / 32
    rule = 'result = "manifests/a"\nsignificance = 0.05\nmax_regression = 0.2'
    Path("policy.toml").write_text(
        f'keys = ["key.pub"]\nallow_unpinned = true\nallow_imported = true\n[baseline]\n{rule}'
    )
    run("verify", "manifests/b", "--policy=policy.toml")


def test_a_perfect_score_has_an_interval():
    pages = {f"p{n}": f"word{n}" for n in range(40)}
    run("eval", texts.beir(pages, {f"q{n}": f"word{n}" for n in range(40)}), "--encoder=bm25")
    assert table()[1]["bm25"]["interval"] == pytest.approx([0.94, 1], abs=0.01)


def test_the_winner_of_a_sweep_is_given_its_score_on_other_queries():
    run(*builders.random_vectors(), "--index=full:d=8/10/12/14/16,bits=16/8/1", "--name=st:a/b")
    about, _ = table("--budget=1MB")
    assert about["held_out_value"] < about["choice"]["value"]
    run("report", "manifests", "--budget=1MB", "--out=card.md")
    card = Path("card.md").read_text()
    assert "no independent result" in card and f"{about['held_out_value']:.4f}" in card
    assert "Every row was imported" in card


def test_a_first_stage_that_passes_on_the_whole_pool_is_not_chosen_for_its_size():
    run(*builders.random_vectors(), "--index=full", "--index=mean:d=8,bits=1,rescore=1000")
    about, _ = table()
    assert about["choice"]["index"] == "full" and "most of the pages" in about["conclusion"]
    assert table("--budget=8B")[0]["choice"] is None


def manual(rows):
    pdf = builders.text_pdf(*(f"the {word} page" for word in WORDS))
    files = {"a.pdf": pdf, "questions.csv": "query,document,pages\n" + "\n".join(rows)}
    return builders.write("bench", files)


def test_another_source_of_text_is_a_difference():
    bench = manual(["pump,a.pdf,1"])
    for mode in ("layer", "auto"):
        run("eval", bench, "--encoder=bm25", "--text", mode, "--name", mode)
    changes = ask("compare", "manifests/layer", "manifests/auto")["inputs"]
    assert changes == [{"kind": "text", "name": "mode", "a": "layer", "b": "auto"}]
    assert "different text" not in run("show").out  # the text itself is the same


def test_show_says_when_its_rows_read_different_text(monkeypatch):
    documents = {"a.pdf": builders.text_pdf("red barn"), "b.png": toy.png(0)}
    bench = builders.write("b", documents | {"questions.csv": "query,document\nred barn,b.png"})
    use_ocr(monkeypatch, ["a red barn"])
    for mode in ("layer", "auto"):
        run("eval", bench, "--encoder=bm25", "--text", mode, "--name", mode)
    assert "read different text of the pages: " in run("show").out


def test_queries_pair_by_what_they_ask(new_home):
    rows = [f"{w},a.pdf,{n + 1 if n % 2 else (n + 2) % 10 + 1}" for n, w in enumerate(WORDS)]
    run("eval", manual(rows), "--encoder=bm25", "--out=old")
    run("eval", manual(rows[1:]), "--encoder=bm25", "--out=new")
    compared = ask("compare", "old", "new", "--allow-different")
    assert (compared["differences"][0]["queries"], compared["moved"]) == (9, [])
    assert compared["unpaired"] == [1, 0]
    new_home()
    assert "the store lacks" in run("compare", "old", "new", "--allow-different", code=3).err


def test_the_newest_data_comes_first_with_its_date():
    for count in (2, 3, 4):
        run("eval", manual([f"{w},a.pdf,1" for w in WORDS[:count]]), "--encoder=bm25")
    rows = ask("show")["rows"]
    assert [row["queries"] for row in rows] == [4, 3, 2]
    assert re.fullmatch(
        r"bench \(version 3 of 3, 20\d\d-\d\d-\d\d \d\d:\d\d UTC\)", rows[0]["benchmark"]
    )


def test_a_facet_counts_a_task_in_which_it_is_constant(key):
    toml = '[acme]\nlayout = "documents"\n'
    tasks = {
        "a": [f"{word},m.pdf,{n + 1},english" for n, word in enumerate(WORDS[:6])],
        "b": ["pump valve,m.pdf,2,english", "belt,m.pdf,3,german"],
        "c": ["motor,m.pdf,4,french"],
    }
    for task, rows in tasks.items():
        builders.write("acme", {f"{task}.csv": "query,document,pages,language\n" + "\n".join(rows)})
        roles = f'questions = ["{task}.csv"], documents = ["m.pdf"]'
        toml += f"[acme.tasks.{task}]\nfiles = {{ {roles} }}\n"
    builders.write("acme", {"benchmark.toml": toml, "m.pdf": builders.text_pdf(*WORDS)})
    run("eval", "./acme", "--encoder=bm25", "--out=r", "--key", key)
    run("report", "r", "--key=key.pub", "--depth=inputs", "--out=card.md")
    assert "| english (7) | german (1) | french (1) |" in Path("card.md").read_text()
    forger = Forger("r", key)
    forger.claims["tasks"][0]["shared_facets"] = {"language": ["thai"]}
    forger.sign()
    assert "shared facets" in run("verify", "r", "--key=key.pub", "--depth=inputs", code=1).out


@pytest.mark.parametrize("part", ["manifest", "rankings"])
def test_a_tampered_result_is_named_and_not_ranked(part):
    bench = manual(["pump,a.pdf,1", "valve,a.pdf,2"])
    for name, k1 in (("honest", 1), ("edited", 2)):
        run("eval", bench, "--encoder=bm25", f"--set=pages.k1={k1}", "--name", name)
    shutil.copytree("manifests/honest", "manifests/copy")
    run("report", "manifests/edited", "--out=alone.md")
    path = next(Path("manifests/edited").glob(f"{part}*"))
    if part == "manifest":
        envelope = json.loads(path.read_text())
        payload = base64.b64decode(envelope["payload"]).replace(b'"edited"', b'"editeD"')
        path.write_text(json.dumps(envelope | {"payload": base64.b64encode(payload).decode()}))
    else:
        path.write_text(path.read_text() + "\n")
    run("report", "manifests", "--out=card.md", code=1)
    card = Path("card.md").read_text()
    assert re.search(r"Not ranked, since it was tampered with.*manifests/edited", card)
    ranked = run("show", "--format=markdown", code=1).out.splitlines()[2:5]
    assert "\n".join(ranked) + "\n\n" in card and ranked[-1].startswith("| honest |")
    run("report", "manifests/edited", "--out=alone.md", code=1)
    assert "verified" not in Path("alone.md").read_text()
