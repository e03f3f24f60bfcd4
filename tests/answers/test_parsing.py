import json
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from support import builders
from support.command import ask, run
from support.parsed_page import FORMULA, TABLE, TEXT, TITLE, truth
from support.results import metrics
from vdrfreeze.answers import scorers
from vdrfreeze.answers.parsing import page, pairing
from vdrfreeze.formats.task import ReferenceBlock

PERFECT = {
    "text_edit": 0,
    "formula_edit": 0,
    "reading_order_edit": 0,
    "teds": 1,
    "teds_structure": 1,
}


@pytest.mark.parametrize(
    ("blocks", "changes"),
    [
        ([TITLE, TEXT, FORMULA, TABLE, "An invented paragraph costs nothing"], {}),
        ([TITLE, "Boats pay", "by their length α", FORMULA, TABLE], {}),
        ([f"{TITLE}\n{TEXT}", FORMULA, TABLE, "Running head"], {}),
        ([TEXT, TITLE, FORMULA, TABLE], {"reading_order_edit": 1}),
        (
            ["# Harbor fees", TEXT, "$$ {f}=3l $$", TABLE],
            {"text_edit": 1 / 33, "formula_edit": 1 / 6},
        ),
        ([TITLE, TEXT, FORMULA, "<table><tr><td>ax<td>c</table>"], {"teds": 1 - 0.5 / 3}),
        (
            [TITLE, TEXT, FORMULA, "\\begin{tabular}ab & c\\end{tabular}"],
            {"teds": 0, "teds_structure": 0},
        ),
    ],
)
def test_a_page_worked_out_on_paper(blocks, changes):
    builders.write("bench", {"OmniDocBench.json": truth("a"), "out/a.md": "\n\n".join(blocks)})
    assert metrics(ask("score", "bench", "--answers", "bench/out")) == pytest.approx(
        PERFECT | changes
    )


def test_real5_by_scene_with_a_missing_page_and_imported_cdm(hub):
    hub.repositories["opendatalab/OmniDocBench"] = {"OmniDocBench.json": truth("a", "b").encode()}
    scenes = ("Scanning", "Warping", "Screen-Photography", "Illumination", "Skew")
    right = "\n\n".join([TITLE, TEXT, FORMULA, TABLE])
    builders.write("out", {f"Real5-OmniDocBench-{s}/{n}.md": right for s in scenes for n in "ab"})
    Path("out/Real5-OmniDocBench-Skew/b.md").unlink()
    command = ["score", "real5-omnidocbench", "--answers", "out"]
    result = ask(*command)
    assert metrics(result, 0) == PERFECT
    assert metrics(result, 4) == dict.fromkeys(PERFECT, 0.5)
    assert result["tasks"][4]["counts"] == {"expected": 2, "scored": 1, "missing": 1}
    assert result["tasks"][4]["results"][0]["facets"]["page_type"]["a"]["metrics"] == PERFECT
    assert "no Overall" in run(*command).out

    builders.write(".", {"cdm.csv": "id,cdm\na,0.7\nb,0.7\n"})
    result = ask(*command, "--cdm", "cdm.csv")
    overall = result["summary"]["real5-omnidocbench"]["metrics"]["overall"]
    assert overall == pytest.approx((4 * (100 + 100 + 70) / 3 + (50 + 50 + 35) / 3) / 5)
    run("verify", result["path"], "--depth", "inputs")


def test_the_makers_demo():
    demo = builders.real_data("omnidocbench-demo")
    ours = metrics(ask("score", demo, "--answers", demo / "predictions"))
    assert (round(ours["teds"], 4), round(ours["teds_structure"], 4)) == (0.8001, 0.9146)
    for name, file in (
        ("text", "text_block"),
        ("formula", "display_formula"),
        ("reading_order",) * 2,
    ):
        theirs = json.loads((demo / "expected" / f"{file}_per_page_edit.json").read_text())
        assert ours[f"{name}_edit"] == pytest.approx(fmean(theirs.values()), abs=0.02)


@given(st.text("ab", min_size=1, max_size=12), st.text("abc", max_size=60))
def test_the_search_for_a_stretch_skips_nothing(part, whole):
    windows = [whole[n : n + len(part)] for n in range(len(whole) - len(part) + 1)]
    least = min((Levenshtein.distance(part, window) / len(part) for window in windows), default=1)
    assert pairing.substring_distance(part, whole, 0.5) == (least if least < 0.5 else 1)


@given(
    st.lists(
        st.sampled_from(
            [
                "<table>",
                "</table>",
                "<td colspan=x>",
                "<tr>",
                "|",
                "|-|",
                "\n",
                "$",
                "\\(",
                "\\)",
                "\\frac{",
                "\\[",
                "\\]",
                "a",
                "\0",
                "<!--",
                "<b>",
            ]
        )
    )
)
def test_no_markdown_raises(pieces):
    gold = [ReferenceBlock("title", "a", 1), ReferenceBlock("table", "<table><tr><td>a</table>", 2)]
    assert all(0 <= value <= 1 for value in page.grade(gold, "".join(pieces)).values())


def test_without_the_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(scorers, "PARSING_LIBRARIES", ("a_library_that_is_absent",))
    builders.write("bench", {"OmniDocBench.json": truth("a"), "a.md": TITLE})
    assert "--extra parsing" in run("score", "bench", "--answers", "bench", code=3).err
