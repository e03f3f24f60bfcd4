import numpy as np
import pymupdf
import pytest
from PIL import Image

from support import builders
from support.command import ask, run
from support.results import lines

WORDS = "harbour window pencil carpet engine garden giraffe ladder mirror orange rocket violin"


def page_with_a_red_word(rotation, crop):
    with pymupdf.open() as document:
        page = document.new_page(width=420, height=300)
        for n, word in enumerate(WORDS.split()):
            colour = (1, 0, 0) if word == "giraffe" else (0, 0, 0)
            page.insert_text((70 + n % 3 * 110, 70 + n // 3 * 55), word, fontsize=16, color=colour)
        if crop:
            page.set_cropbox(crop)
        page.set_rotation(rotation)
        return document.tobytes()


def centre(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.mean() / mask.shape[1], rows.mean() / mask.shape[0]])


@pytest.mark.parametrize(
    ("encoder_name", "rotation", "crop"),
    [
        pytest.param("text-minilm", 0, None, marks=pytest.mark.slow),
        pytest.param("text-minilm", 90, None, marks=pytest.mark.slow),
        ("text-minilm", 270, (50, 100, 400, 260)),
        pytest.param("ocr-minilm", 0, (50, 100, 400, 260), marks=pytest.mark.slow),
    ],
)
def test_the_hottest_region_lies_on_the_matching_word(minilm, encoder_name, rotation, crop):
    pdf = page_with_a_red_word(rotation, crop)
    builders.write(
        "bench", {"a.pdf": pdf, "questions.csv": "query,document,pages\ngiraffe,a.pdf,1"}
    )
    result = ask("eval", "bench", "--encoder", encoder_name, "--index=full", "--index=hac:k=6")
    explained = ask("explain", result["path"], "--query", 0, "--index", "full")

    drawn = pymupdf.open(stream=pdf)[0].get_pixmap()
    colours = np.asarray(drawn.pil_image()).astype(int)
    word = centre(colours[..., 0] - colours[..., 1] > 100)
    assert explained["indexes"][0]["hottest"] == pytest.approx(word, abs=0.07)

    # The picture's page is grey, and lies at (24, 99) with its longer side 780 pixels long.
    width, height = (round(side * 780 / max(drawn.w, drawn.h)) for side in (drawn.w, drawn.h))
    panel = np.asarray(Image.open(explained["path"]).crop((24, 99, 24 + width, 99 + height)))
    warmth = panel[..., 0].astype(int) - panel[..., 1]
    assert centre(warmth > 0.8 * warmth.max()) == pytest.approx(word, abs=0.07)


def test_the_matches_add_up_to_the_signed_scores(minilm):
    result = ask("eval", "demo", "--encoder", "text-minilm", "--index=full", "--index=hac:k=8")
    explained = ask("explain", result["path"], "--query", 6)
    assert "batteries" in explained["tokens"]
    for place, panel in enumerate(explained["indexes"]):
        ranking = next(
            line for line in lines(result, "rankings", score=place) if line["query"] == "6"
        )
        assert ranking["pages"][panel["rank"] - 1] == explained["page"]
        assert panel["score"] == pytest.approx(
            ranking["scores"][panel["rank"] - 1] / 32767**2, abs=1e-3
        )
    assert max(match["cluster_size"] for match in explained["indexes"][1]["matches"]) > 1


def test_a_long_query_is_drawn_beside_the_page_that_ranked_first(minilm):
    pdf = builders.text_pdf("blue sky", WORDS, "green hill")
    questions = f"query,document,pages\n{' '.join([WORDS] * 5)},a.pdf,1"
    bench = builders.write("bench", {"a.pdf": pdf, "questions.csv": questions})
    result = ask("eval", bench, "--encoder", "text-minilm", "--index=full")
    alone = ask("explain", result["path"], "--query", 0, "--out", "alone.png")
    both = ask("explain", result["path"], "--query", 0, "--beside-first")
    assert len(both["tokens"]) >= 70
    assert (alone["first"], both["page"]) == (None, "a.pdf#page=1")
    assert (both["first"]["page"], both["first"]["grade"]) == ("a.pdf#page=2", 0)
    (ranking,) = lines(result, "rankings")
    top_score = ranking["scores"][0] / 32767**2
    assert both["first"]["panel"]["score"] == pytest.approx(top_score, abs=1e-2)
    assert Image.open(both["path"]).width > 1.9 * Image.open("alone.png").width


def test_it_says_why_a_query_was_left_out(encoder):
    rows = ["red barn,a.pdf,1,yes", "past the end,a.pdf,9,no", *["who,a.pdf,1,Unanswerable"] * 25]
    bench = builders.documents(questions="\n".join(["query,document,pages,answer", *rows]))
    result = ask("eval", bench, "--encoder", encoder, "--index=full")["path"]
    errors = {n: run("explain", result, "--query", n, code=2).err for n in (1, 2, 26, 27)}
    assert "no valid evidence page" in errors[1]
    assert "questions.csv, line 4" in errors[2]
    assert "unanswerable" in errors[26]
    assert "no query 27" in errors[27]


def test_it_says_when_there_is_nothing_to_draw(encoder):
    result = ask("eval", builders.documents(), "--encoder", encoder)["path"]
    assert "positions" in run("explain", result, "--query", 0, code=2).err
    assert "no query 9" in run("explain", result, "--query", 9, code=2).err
