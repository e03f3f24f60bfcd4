"""Follows each guide: it saves the files that the guide shows, and runs its commands."""

import glob
import re
import shlex
import shutil
from pathlib import Path

import pytest

from support import builders, texts, writer
from support.command import ask, run
from vdrfreeze.verifier import signed_result
from vdrfreeze.workflows.labelling.server import LabelServer
from vdrfreeze.workflows.labelling.session import Action

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("minilm")]

DEMO = builders.ROOT / "vdrfreeze/benchmarks/demo"
BLOCK = re.compile(r"^```(sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def sections(guide):
    page = (builders.ROOT / "docs/guides" / guide).read_text(encoding="utf-8")
    return re.split("^(?=## )", page, flags=re.MULTILINE)


def follow(*parts):
    """Return what each command printed."""
    printed = []
    for language, block in BLOCK.findall("".join(parts)):
        if language == "toml":
            Path(block.split()[1]).write_text(block)
        for line in block.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "cp":
                for path in glob.glob(arguments[0]):  # noqa: PTH207
                    shutil.copy(path, arguments[1])
            elif program != "uv":
                assert program == "vdrfreeze"
                printed.append(run(*arguments, code=int(line.endswith("# exits 1"))).out)
    return printed


def scores(printed):
    return re.findall(r"\b0\.\d{4}\b", printed)


def shows(guide, printed):
    """Say whether the scores in a guide's output are those that were printed, but for noise."""
    shown = scores("".join(re.findall(r"```text\n(.*?)```", "".join(sections(guide)), re.DOTALL)))
    found = list(map(float, scores("".join(printed))))
    return shown and all(min(abs(float(one) - f) for f in found) < 0.02 for one in shown)


def test_choosing_with_labels():
    shutil.copytree(DEMO, "acme")
    assert shows("choose.md", follow(*sections("choose.md")[:-1]))
    assert Path("report.html").exists() and Path("index/pages.parquet").exists()


def test_choosing_with_no_labels(server, monkeypatch):
    def grade_six_questions(self):
        while (view := self.session.view()).queries_done < 6:
            grade = 2 * (writer.topic(view.question) == writer.TOPICS[view.page.place])
            self.session.act(Action("grade", view.task, view.query, view.page.place, grade))

    pages = [f"the {word} interval" for word in writer.TOPICS]
    builders.write("acme", {"a.pdf": builders.text_pdf(*pages)})
    monkeypatch.setattr(LabelServer, "serve_forever", grade_six_questions)
    _, _, candidates, *_, no_labels = sections("choose.md")
    follow(candidates)
    served = shlex.join([*writer.serve(server), "--set=reads=text"])
    printed = follow(re.sub(r"--model openai:MODEL --set url=\S+", served, no_labels))
    assert "corrected nDCG@10" in printed[-1] and "corrected nDCG@10" not in printed[1]


def test_a_public_benchmark():
    Path(texts.beir({"a": "red barn", "b": "blue sky"}, {"q": "barn"})).rename("scifact")
    run("eval", "./scifact", "--encoder=bm25", "--out=theirs")
    (published,) = ask("export", "theirs", "--format=mteb", "--out=published")["files"]
    shutil.copy(published, "SciFact.json")
    assert "no model_meta.json" in run("compare", "theirs", "SciFact.json").out
    shutil.copy(Path(published).with_name("model_meta.json"), ".")
    printed = follow(*sections("benchmark.md"))
    assert "protocol" in printed[3] and Path("card.md").exists()


def test_a_gate_through_two_months():
    shutil.copytree(DEMO, "acme")
    header, _, _, *kept = Path("acme/questions.csv").read_text().splitlines()
    new = {"query": "When is the boiler descaled?", "document": "new-0.pdf", "pages": "1"}
    row = ",".join(new.get(column, "") for column in header.split(","))
    topics = ("The boiler is descaled each May.", "Parking fees rise.", "The gym opens at six.")
    incoming = {f"new-{n}.pdf": builders.text_pdf(text) for n, text in enumerate(topics)}
    builders.write("incoming", incoming | {"questions.csv": "\n".join([header, *kept, row])})
    *first_month, second_month = sections("gate.md")
    assert shows("gate.md", follow(*first_month))
    follow(second_month)

    def manifest(folder):
        return signed_result.read(folder).retrieval()

    earlier = map(manifest, Path("manifests/shipped/.superseded").iterdir())
    first, again = sorted(earlier, key=lambda one: one.tasks[0].counts.local.pages)
    assert (first.run.computed["encoding_pages"], again.run.computed["encoding_pages"]) == (16, 3)
    assert again.tasks[0].counts.local.queries == 19 and again.system == first.system
    assert manifest(Path("manifests/shipped")).system.name == "text-minilm"


def test_an_air_gap(new_home, monkeypatch):
    outside = Path.cwd()
    _, connected, *inside, back = sections("air-gap.md")
    follow(connected)
    new_home()
    monkeypatch.chdir(builders.write("gap", {"demo.tar.zst": Path("demo.tar.zst").read_bytes()}))
    follow(*inside)
    for carried in ("results.tar.zst", "inside.pub"):
        shutil.copy(carried, outside)
    new_home("home")
    monkeypatch.chdir(outside)
    assert "untrusted" not in follow(back)[-1]


def test_an_audit(new_home, monkeypatch):
    signers, *auditors = sections("audit.md")
    follow(signers)
    new_home()
    carried = {name: Path(name).read_bytes() for name in ("claim.tar.zst", "signer.pub")}
    monkeypatch.chdir(builders.write("auditor", carried))
    assert shows("audit.md", follow(*auditors))
