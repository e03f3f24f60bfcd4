import unicodedata

import numpy as np
import pymupdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.fft import dctn

from support import builders
from support.command import ask
from support.copies import COPIES, saved
from vdrfreeze.leakage import minhash, phash


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("What's the TOTAL, in 2019?", "  what’s the total in 2019 "),
        ("Größe der Straße", "GRÖSSE DER STRASSE"),
        ("café", "cafe\u0301"),
        ("２０１９年の売上は？", "2019 年の売上は?"),
        ("ما هو عدد ٢٠١٩؟", "مـا هو عدد 2019"),
        ("İstanbul'da ışık", "istanbulda IŞIK"),
        ("ΟΔΟΣ", "οδος."),
        ("COVID-19 in 2019–2020", "covid 19 in 2019 - 2020"),
        ("1,000 m² of ﬁeld", "1000 m2 of fi\u00adeld"),
        ("see Fig.5", "see fig 5."),
    ],
)
def test_queries_that_differ_only_in_form_match(a, b):
    assert minhash.normalise(a) == minhash.normalise(b) != ""


def test_queries_that_differ_in_a_number_or_a_vowel_never_match():
    numbers = ["15", "1.5", "-15", "1 5", ".15", "15%", "1⁵", "150", "1½", "11/2", "0.15"]
    for frame in ("is it {} now", "温度为{}度"):
        assert len({minhash.normalise(frame.format(n)) for n in numbers}) == len(numbers)
    assert minhash.normalise("कम") != minhash.normalise("काम")


@given(st.text(st.characters(categories=["Lu", "Ll", "Lo", "Zs", "Po"], max_codepoint=0x2FFF)))
def test_no_form_or_case_changes_a_query(text):
    forms = [text, f" {text.upper()}?", *(unicodedata.normalize(f, text) for f in ("NFC", "NFD"))]
    assert len(set(map(minhash.normalise, forms))) == 1


@given(st.text("abcdefgh", min_size=30, max_size=60), st.text("abcdefgh", max_size=30))
def test_sketches_estimate_the_jaccard_index(a, tail):
    b = a[5:] + tail
    ours, theirs = ({text[n : n + 3] for n in range(len(text) - 2)} for text in (a, b))
    exact = len(ours & theirs) / len(ours | theirs)
    agreement = np.equal(*(np.frombuffer(minhash.sketch(text), "<u2") for text in (a, b))).mean()
    assert minhash.similarity(a, b) == exact == pytest.approx(agreement, abs=0.17)


def test_the_hash_is_the_sign_of_the_low_frequencies():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (512, 512), np.uint8))
    spectrum = dctn(np.asarray(image.resize((64, 64), Image.LANCZOS), float))[:16, :16]
    bits = np.unpackbits(np.frombuffer(phash.hash_page(image), np.uint8))
    assert (bits != (spectrum > np.median(spectrum)).ravel()).sum() <= 2


def invoices(*totals):
    with pymupdf.open() as document:
        for total in totals:
            page = document.new_page()
            page.insert_text((60, 70), "Invoice", fontsize=30)
            for n in range(20):
                page.insert_text(
                    (60, 120 + 25 * n), f"Item {n}: {'bolts and nuts ' * (n % 5)}{n * 37}"
                )
            page.insert_text((60, 720), f"Total due: {total} euros")
        return document.tobytes()


@pytest.mark.slow
def test_copies_are_verified_and_a_changed_digit_is_not():
    questions = "query,document,pages\nWhat is due?,a.pdf,1"
    builders.write("bench", {"a.pdf": invoices(2023), "questions.csv": questions})
    same, other = (
        p.get_pixmap(dpi=144).pil_image() for p in pymupdf.open(stream=invoices(2023, 2024))
    )
    files = {f"same-{how}.png": saved(copy(same)) for how, copy in COPIES.items()}
    files |= {f"other-{how}.png": saved(copy(other)) for how, copy in COPIES.items()}
    audit = ask("leakage", "scan", "bench", "--train", builders.write("train", files), code=1)
    leaks = {m["train_place"] for m in audit["matches"] if m["status"] == "leak"}
    assert leaks == {f"same-{how}.png" for how in COPIES}


@pytest.mark.slow
def test_copies_of_real_pages_are_found():
    bench, files, originals = builders.real_data("mmlongbench-small"), {}, {}
    for path, (how, copy) in zip(sorted(bench.rglob("*.pdf")), COPIES.items(), strict=True):
        files[f"{how}.png"] = saved(copy(pymupdf.open(path)[3].get_pixmap(dpi=144).pil_image()))
        originals[f"{how}.png"] = f"{path.name}#page=4"
    audit = ask("leakage", "scan", bench, "--train", builders.write("train", files), code=1)
    leaks = [(m["train_place"], m["test_id"]) for m in audit["matches"] if m["status"] == "leak"]
    assert sorted(leaks) == sorted(originals.items())
