"""A lone file is a benchmark for `score --answers`, and its content decides its layout."""

from support import builders
from support.command import ask
from support.parsed_page import TITLE, truth


def test_parsing_ground_truth_is_recognised_under_any_name():
    builders.write(".", {"OmniDocBench.json": truth("a"), "truth.json": truth("a")})
    builders.write("out", {"a.md": TITLE})
    usual = ask("score", "OmniDocBench.json", "--answers", "out")["tasks"][0]
    renamed = ask("score", "truth.json", "--answers", "out")["tasks"][0]
    assert usual["spec"]["layout"] == renamed["spec"]["layout"] == "parsing"
    assert renamed["results"] == usual["results"]


def test_questions_about_omnidocbench_are_still_questions():
    question = '[{"id": "1", "query": "What holds the regions?", "answer": "layout_dets"}]'
    builders.write(".", {"omnidoc-qa.json": question, "given.csv": "id,answer\n1,layout_dets"})
    (task,) = ask("score", "omnidoc-qa.json", "--answers", "given.csv")["tasks"]
    assert task["spec"]["layout"] == "documents"
    assert task["results"][0]["metrics"]["exact_match"] == 1
