"""`questions`, `judge` and `answer`, against a stand-in for a model that writes."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from support import builders, toy, writer
from support.command import ask, run
from support.results import lines
from support.served import Refusal
from support.writer import TOPICS, form, parts, sensible

DOCUMENTS = {"a.pdf": toy.pdf(*TOPICS[:8]), "b.pdf": toy.pdf(*TOPICS[8:])}
PAGE_OF = {word: f"{'ab'[n // 8]}.pdf#page={n % 8 + 1}" for n, word in enumerate(TOPICS)}


def rows(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def asked(server, kind):
    return [request for request in server.requests if form(request) == kind]


@pytest.fixture
def printed():
    pages = [f"the {word} interval" for word in TOPICS]
    return builders.write(
        "docs", {"a.pdf": builders.text_pdf(*pages[:8]), "b.pdf": builders.text_pdf(*pages[8:])}
    )


@pytest.fixture
def ranked(encoder):
    questions = "query,document,pages\npump,a.pdf,1\nferry,b.pdf,3\n"
    builders.write("docs", DOCUMENTS | {"questions.csv": questions})
    return ask("eval", "docs", "--encoder", encoder, "--index=full", "--out=results/toy")


def test_questions_are_spread_marked_and_written_from_summaries_alone(server, printed):
    command = ["questions", printed, *writer.serve(server), "--set=reads=text"]
    assert ask(*command, "--count=4", "--dry-run")["traffic"]["requests"] == 36
    assert server.requests == [] and not Path("docs/questions.csv").exists()
    run(*command, "--count=4")
    first = rows("docs/questions.csv")
    assert sorted(row["document"] for row in first) == ["a.pdf", "a.pdf", "b.pdf", "b.pdf"]
    for row in first:
        assert PAGE_OF[row["query"].split()[0]] == f"{row['document']}#page={row['pages']}"
        assert (row["drafted_by"], row["copied_words"]) == ("model:openai:writer", "some")
    assert not any("interval" in str(parts(request)) for request in asked(server, "question"))
    run(*command, "--count=6")
    assert rows("docs/questions.csv")[:4] == first and len(asked(server, "language")) == 6
    result = ask("eval", printed, "--encoder=bm25")
    assert result["tasks"][0]["model_judges"] == ["model:openai:writer"]
    assert "Questions were written by model:openai:writer" in run("show").out


def test_the_writer_sees_images_where_it_can_and_follows_the_examples(server, printed):
    Path("real.txt").write_text("seal kit no\n")
    command = ["questions", printed, *writer.serve(server), "--count=1", "--like=real.txt"]
    run(*command, "--out=seen.csv")
    assert not isinstance(parts(asked(server, "language")[0])[0], str)
    assert "seal kit no" in parts(asked(server, "question")[0])[0]

    def blind(request):
        if not isinstance(parts(request)[0], str):
            raise Refusal(400, {"error": "no images here"})
        return sensible(request)

    flags = writer.serve(server, blind)
    assert (
        "sees no charts"
        in run("questions", printed, *flags, "--model=openai:blind", "--count=1").err
    )


@pytest.mark.parametrize(
    ("kind", "reply", "reason"),
    [
        ("question", {"question": "What is in this table?", "answer": ""}, "needs its page"),
        ("stands_alone", {"stands_alone": False}, "needs its page"),
        ("question", {"question": "Is the seal red?", "answer": "red"}, "holds its own answer"),
        ("question", ('{"question": "Wh', "length"), "cannot be read"),
        ("language", "Sure! Here it is", "cannot be read"),
    ],
)
def test_a_poor_question_is_dropped(server, printed, kind, reply, reason):
    flags = writer.serve(
        server, lambda request: reply if form(request) == kind else sensible(request)
    )
    assert reason in run("questions", printed, *flags, "--set=reads=text", "--count=1", code=1).err
    assert not Path("docs/questions.csv").exists()


def test_a_repeat_is_dropped_and_no_question_is_a_formula(server, printed):
    same = {"question": "=Which pump is quiet?", "answer": ""}
    flags = writer.serve(server, lambda r: same if form(r) == "question" else sensible(r))
    done = ask("questions", printed, *flags, "--set=reads=text", "--count=2")
    assert (done["added"], done["dropped"]) == (1, {"repeats another": 5})
    assert rows("docs/questions.csv")[0]["query"] == "'=Which pump is quiet?"


@pytest.mark.parametrize("name", ["questions.csv", "queries.txt", "mine.csv"])
def test_a_users_questions_and_frozen_data_are_left_alone(server, printed, name):
    builders.write(printed, {name: builders.QUESTIONS})
    assert "your own questions" in run("questions", printed, *writer.serve(server), code=2).err
    assert "frozen" in run("questions", "vidore-v3/hr", *writer.serve(server), code=2).err
    assert server.requests == [] and (printed / name).read_text() == builders.QUESTIONS


def test_the_judge_grades_from_images_and_only_what_is_new(server, ranked):
    command = ["judge", "results", *writer.serve(server)]
    cited = {"0": PAGE_OF["pump"], "1": PAGE_OF["ferry"]}

    def pooled(top):
        return {(r["query"], p) for r in lines(ranked, "rankings") for p in r["pages"][:top]} - set(
            cited.items()
        )

    assert ask(*command, "--top=3", "--dry-run")["tasks"][0]["traffic"]["pages"] == len(pooled(3))
    assert server.requests == []
    for top in (3, 3, 5):
        run(*command, f"--top={top}")
        assert sorted((r["query"], r["page"]) for r in rows("docs/judgments.csv")) == sorted(
            pooled(top)
        )
        assert len(asked(server, "evidence")) == len(pooled(top))
    assert {(row["grade"], row["by"]) for row in rows("docs/judgments.csv")} == {
        ("0", "model:openai:writer")
    }


def test_logged_queries_are_judged_from_the_sheets_folder(server, encoder):
    builders.write("docs", DOCUMENTS | {"queries.txt": "pump\nferry\n"})
    sheet = Path(ask("eval", "docs", "--encoder", encoder)["sheet"])
    run("judge", sheet.parent, *writer.serve(server), "--top=12")
    judged = lines(ask("eval", "docs", "--encoder", encoder), "judgments")
    assert [[p for p, grade in one["grades"] if grade] for one in judged] == [
        [PAGE_OF["pump"]],
        [PAGE_OF["ferry"]],
    ]


def refuse(request):
    raise Refusal(400, {"error": {"message": "rejected by the content filter"}})


@pytest.mark.parametrize(
    "reply",
    [
        "full",
        {"evidence": 10},
        {"evidence": "full\n0,a.pdf#page=1,2,ann"},
        {"evidence": "full", "by": "ann"},
        ('{"evidence": "full"}', "length"),
        (None, "content_filter"),
        refuse,
    ],
)
def test_a_reply_that_cannot_be_read_leaves_the_pair_unjudged(server, ranked, reply):
    def write(request):
        if form(request) and "pump" in parts(request)[-1]:
            return reply(request) if callable(reply) else reply
        return sensible(request)

    assert "stay unjudged" in run("judge", "results", *writer.serve(server, write)).err
    assert {(row["query"], row["grade"]) for row in rows("docs/judgments.csv")} == {("1", "0")}


def test_a_file_from_a_spreadsheet_keeps_its_rows_and_columns(server, ranked):
    mine = "Query;Page;Grade;By;note\r\n0;b.pdf#page=1;1;Jörg;geprüft\r\n"
    Path("docs/judgments.csv").write_bytes(mine.encode("utf-16"))
    run("judge", "results", *writer.serve(server), "--top=12")
    first, *others = rows("docs/judgments.csv")
    assert (first["By"], first["note"]) == ("Jörg", "geprüft") and len(others) == 21


def test_a_server_that_ignores_images_or_a_sensitive_task_is_refused(server, ranked):
    flags = writer.serve(server, lambda request: "the same")
    server.count = lambda given: sum(isinstance(part, str) for part in given)
    assert "ignores image" in run("judge", "results", *flags, code=2).err
    builders.write("docs", {"benchmark.toml": '[docs]\nlayout = "documents"\nsensitive = true\n'})
    assert "--sensitive" in run("judge", "results", *flags, code=2).err
    assert asked(server, "evidence") == []


def test_a_benchmark_that_is_no_folder_gets_a_file_for_verdicts(server):
    run("eval", "demo", "--encoder=bm25")
    flags = writer.serve(server, lambda request: {"evidence": "partial"})
    assert (
        "--verdicts judgments.csv"
        in run("judge", "manifests", *flags, "--top=2", "--set=reads=text").out
    )
    result = ask("eval", "demo", "--encoder=bm25", "--verdicts=judgments.csv")
    assert (
        result["tasks"][1]["results"][0]["metrics"]["hit@1"]
        > result["tasks"][0]["results"][0]["metrics"]["hit@1"]
    )


def test_answers_record_how_they_were_made(server):
    questions = "query,document,pages,answer\npump,a.pdf,1,pump\n"
    questions += "valve,a.pdf,2,belt\nbelt,a.pdf,,Not answerable\n"
    builders.write("docs", {"a.pdf": builders.text_pdf(*TOPICS), "questions.csv": questions})
    made = ask("eval", "docs", "--encoder=bm25", "--out=r")

    def without_temperature(request):
        if "temperature" in request.body or "max_tokens" in request.body:
            raise Refusal(400, {"error": "unsupported: temperature, max_tokens"})
        return sensible(request)

    command = [
        "answer",
        "docs",
        *writer.serve(server, without_temperature),
        "--set=reads=text",
        "--out=a.jsonl",
    ]
    assert "Add --retrieval" in run(*command, code=2).err
    for _ in range(2):
        run(*command, "--retrieval=r")
    assert [
        json.loads(line)["answer"] for line in Path("a.jsonl").read_text().splitlines()
    ] == TOPICS[:3]
    scored = ask("score", "docs", "--answers=a.jsonl")
    assert (
        scored["retrieval"] == made["result_id"]
        and scored["declared"]["generator"] == "openai:writer"
    )
    assert scored["declared"]["decoding"]["temperature"] == "default"
    assert scored["tasks"][0]["results"][0]["metrics"]["exact_match"] == 1 / 3
    assert (
        "records its own" in run("score", "docs", "--answers=a.jsonl", "--generator=x", code=2).err
    )
    Path("a.jsonl").write_text('{"id": "0", "answer": "mine"}\n')
    assert "--force" in run(*command, "--retrieval=r", code=2).err


def test_counts_are_asked_with_their_files_and_a_modality_may_be_refused(server):
    def label(**more):
        return json.dumps(
            {"questions": [{"question_id": 1, "question": "How many?", "count": 3}], **more}
        )

    files = {"image/a_label.json": label(target_file_path="a.png"), "image/a.png": toy.png("pump")}
    builders.write("counts", files | {"text/b_label.json": label(target_text="pump pump pump")})

    def count(request):
        if "sound" in parts(request):
            raise Refusal(400, {"error": "audio input is not supported"})
        return "3" if writer.topic(parts(request)[0]) == "pump" else "0"

    command = ["answer", "counts", *writer.serve(server, count), "--out=a.jsonl"]
    run(*command)
    assert (server.requests[-1].body["max_tokens"], server.requests[-1].body["temperature"]) == (
        4096,
        0,
    )
    assert (
        ask("score", "counts", "--answers=a.jsonl")["tasks"][0]["results"][0]["metrics"]["hit@100"]
        == 1
    )
    builders.write("counts", {"audio/c_label.json": label(), "audio/c.wav": b"RIFF"})
    assert "takes no audio" in run(*command, code=2).err


def test_parsed_pages_are_written_as_markdown(server):
    block = {"category_type": "text_block", "text": "the pump is red", "order": 1}
    truth = [{"layout_dets": [block], "page_info": {"image_path": "p.1.png"}}]
    builders.write(
        "pages", {"OmniDocBench.json": json.dumps(truth), "images/p.1.png": toy.png("pump")}
    )
    flags = writer.serve(
        server, lambda request: f"```markdown\nthe {sensible(request)} is red\n```"
    )
    run("answer", "pages", *flags, "--out=parsed")
    assert Path("parsed/p.1.md").read_text() == "the pump is red"
    assert ask("score", "pages", "--answers=parsed")["declared"]["decoding"]["max_tokens"] == "8192"


def test_grades_never_go_to_a_copy_of_the_folder(server, ranked):
    shutil.copytree("docs", "backup/docs")
    run("inspect", "backup/docs")
    command = ["judge", "results", *writer.serve(server), "--top=1"]
    assert "several folders" in run(*command, code=2).err
    run(*command, "--from=docs", "--top=3")
    assert list(Path().rglob("judgments.csv")) == [Path("docs/judgments.csv")]


def test_a_deleted_question_is_not_drafted_again(server, printed):
    command = ["questions", printed, *writer.serve(server), "--set=reads=text", "--count=3"]
    run(*command)
    header, deleted, *kept = Path("docs/questions.csv").read_text().splitlines()
    Path("docs/questions.csv").write_text("\n".join([header, *kept]))
    run(*command)
    assert len(rows("docs/questions.csv")) == 3
    assert deleted not in Path("docs/questions.csv").read_text()


def test_a_query_for_which_nothing_is_found_counts_as_a_miss(server, printed):
    Path("docs/queries.txt").write_text("pump\nzzzz\n")
    run("eval", printed, "--encoder=bm25", "--out=review")
    run("judge", "review", *writer.serve(server), "--set=reads=text")
    assert ask("eval", printed, "--encoder=bm25")["score"] == 0.5


def test_a_server_that_was_mended_is_asked_again(server, printed):
    command = ["questions", printed, "--set=reads=text", "--count=2"]
    run(*command, *writer.serve(server, lambda _: "Sure, hello!"), code=1)
    assert ask(*command, *writer.serve(server))["added"] == 2
