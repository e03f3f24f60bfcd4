"""Every page's real text, in any language, with no settings. The right page loses any tie."""

import json
import random
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pymupdf
import pytest

from support import builders, texts
from support.command import ask, run
from support.results import lines, metrics
from vdrfreeze.content.text import layer
from vdrfreeze.formats.task import Word

WARRANTY = (
    "The warranty on the pump lasts two years from the day of delivery. Replace the seal and the "
    "bearing every spring, and keep the receipt."
)
RUSSIAN = (
    "Гарантия на насос действует 24 месяца со дня поставки.<br>Уплотнение меняют каждую весну."
)
OTHERS = "Ferry timetable for the winter season", "Minutes of the library board meeting"
INSTALLED = sorted(Path("/usr/share/tesseract-ocr").glob("*/tessdata/rus.traineddata"))
needs_russian = pytest.mark.skipif(not INSTALLED, reason="needs tesseract-ocr-rus")


def printed(*pages):
    document = pymupdf.open()
    for text in pages:
        document.new_page(width=360, height=120).insert_text((20, 50), text)
    return document


def typeset(html):
    document = pymupdf.open()
    page = document.new_page(width=360, height=120)
    page.insert_htmlbox((15, 15, 345, 95), html, css="* {font-size: 13px}")
    return document


def scanned(html):
    document = pymupdf.open()
    page = document.new_page(width=360, height=120)
    page.insert_image(page.rect, pixmap=typeset(html)[0].get_pixmap(dpi=144))
    return document


def remapped(change):
    """A page that shows WARRANTY, in a font which says that each letter is `change` of it."""
    document = pymupdf.open()
    page = document.new_page(width=360, height=120)
    page.insert_textbox((15, 15, 345, 110), WARRANTY, fontsize=13)
    claimed = {c: change(c) if c.isalpha() else c for c in sorted(set(WARRANTY))}
    pairs = " ".join(
        f"<{ord(c):02x}> <{to.encode('utf-16-be').hex()}>" for c, to in claimed.items()
    )
    xref = document.get_new_xref()
    document.update_object(xref, "<<>>")
    cmap = (
        "/CIDInit /ProcSet findresource begin 12 dict begin begincmap 1 begincodespacerange <00> "
        f"<ff> endcodespacerange {len(claimed)} beginbfchar {pairs} endbfchar endcmap end end"
    )
    document.update_stream(xref, cmap.encode())
    document.xref_set_key(page.get_fonts()[0][0], "ToUnicode", f"{xref} 0 R")
    return document


def documents(first, *queries, encoding="utf-8"):
    rows = "query,document,pages\n" + "".join(f"{query},a.pdf,1\n" for query in queries)
    files = {"a.pdf": first.tobytes(), "z.pdf": printed(*OTHERS).tobytes()}
    return builders.write("bench", files | {"questions.csv": rows.encode(encoding)})


def passages(pages, queries):
    return texts.beir(
        {f"p{n:02}": text for n, text in enumerate(pages)},
        {f"q{n}": text for n, text in enumerate(queries)},
    )


def bm25(bench, *flags):
    return ask("eval", bench, "--encoder=bm25", *flags)


def score(result):
    return metrics(result)["ndcg@10"]


def sources(result):
    return result["tasks"][0]["results"][0]["text"]["pages"]


def exported(result, table="corpus"):
    ask("export", result["path"], "--format=corpus", "--out=exported")
    rows = Path(f"exported/{table}.jsonl").read_text().splitlines()
    return [json.loads(row)["text"] for row in rows]


@pytest.mark.parametrize("shift", [-29, 0xE000])
def test_a_garbled_layer_is_read_by_ocr(shift):
    result = bm25(documents(remapped(lambda letter: chr(ord(letter) + shift)), "pump warranty"))
    assert (score(result), sources(result)) == (1, {"layer": 2, "ocr": 1})


def test_a_stamp_does_not_hide_a_scan_and_inspect_says_so():
    scan = scanned(WARRANTY)
    scan[0].insert_text((280, 112), "ACME-000017", fontsize=7)
    bench = documents(scan, "pump warranty")
    assert ask("inspect", bench)["tasks"][0]["ocr"]["pages"] == 1
    assert "1 page will need it" in run("inspect", bench).out
    assert score(bm25(bench)) == 1
    assert exported(bm25(bench, "--text=layer"))[0] == "ACME-000017"


def test_a_stamp_does_not_hide_dense_chinese():
    scan = scanned("<b>水泵的保修期为两年，请保留发票。每年春季更换密封圈和轴承。</b>")
    scan[0].insert_text((280, 112), "ACME-17", fontsize=7)
    assert score(bm25(documents(scan, "保修期"))) == 1


@pytest.mark.parametrize(
    ("text", "is_garbled"),
    [
        (RUSSIAN, False),
        ("Мощность 5 кВт, ток 20 мА, ёмкость 3 мАч", False),
        (RUSSIAN.encode("cp1251").decode("koi8-r"), True),
        (RUSSIAN.encode().decode("cp1251", "ignore"), True),
        ("يظهر ا Ǆ تقرير ا Ǆ سنوي أن إيرادات ا Ǆ شركة ارتفعت", True),
        ("北京 Běijīng 和上海 Shànghǎi 是中国的两个大城市，人口都很多。", False),
    ],
)
def test_garbled_text_is_known_in_other_scripts(text, is_garbled):
    words = [Word(word, 0, 0) for word in text.replace("<br>", " ").split()]
    assert layer.is_garbled(words) == is_garbled


def test_a_caption_under_a_photograph_does_not_pay_for_ocr():
    shades = np.random.default_rng(0).integers(0, 256, (12, 36, 3), dtype=np.uint8)
    document = printed("The pump")
    picture = pymupdf.Pixmap(pymupdf.csRGB, 36, 12, shades.tobytes(), False)
    document[0].insert_image((0, 55, 360, 120), pixmap=picture, keep_proportion=False)
    assert sources(bm25(documents(document, "pump"))) == {"layer": 3}


@pytest.mark.parametrize(
    ("page", "query", "text"),
    [
        ("Check the hydrau-\nlic fluid", "hydraulic", "Check the hydraulic fluid"),
        ("A water-\ncooled motor", "cooled", "A watercooled motor"),
        ("An anti-\nGerman bias", "german", "An anti-German bias"),
        ("The pre-\nand post-war years", "pre", "The pre- and post-war years"),
        ("A re-run, and a re-\nrun", "re-run", "A re-run, and a re-run"),
    ],
)
def test_a_broken_word_is_joined_and_a_compound_is_still_found(page, query, text):
    result = bm25(documents(printed(page), query))
    assert (score(result), exported(result)[0]) == (1, text)
    assert ask("verify", result["path"], "--depth=encoder")["ok"]


def test_decomposed_accents_match_composed_ones():
    query = unicodedata.normalize("NFD", "dépôt sécurité")
    assert score(bm25(documents(printed("Dépôt de sécurité et pénalités"), query))) == 1


def test_an_accent_that_is_drawn_apart_joins_its_letter():
    document = printed("Z")
    x = 20 + pymupdf.get_text_length("Z")
    document[0].insert_text((x + 1.2, 50), "¨")
    document[0].insert_text((x, 50), "urich branch")
    assert exported(bm25(documents(document, "Zürich")))[0] == "Zürich branch"


@pytest.mark.parametrize(
    ("pages", "queries", "flags"),
    [
        (["İZİN TALEBİ", "IŞIK AYARI", "vapur"], ["izin talebi", "ışık ayarı"], ["--language=tr"]),
        (["A silent inn", "水泵的保修期为两年", "Listen, tinsel"], ["silent", "水泵保修"], []),
        (["Гарантия на насосы", "Расписание паромов", "Протокол"], ["насоса", "паромы"], []),
        (["الضَّمَان سنتان", "جدول العبارة"], ["الضمان"], []),
        (["ＡＢＣ１２３ Straße", "other"], ["abc123 STRASSE"], []),
    ],
)
def test_each_script_is_cut_by_its_own_rule(pages, queries, flags):
    result = bm25(passages(pages, queries), *flags)
    assert score(result) == 1
    assert ask("verify", result["path"], "--depth=encoder")["ok"]


def test_thai_is_found_by_pairs_of_letters_and_not_by_mtebs_rule():
    rng = random.Random(1)
    words = [
        [rng.choice("กขคงจชดตทนบปพมยรลวสห") + rng.choice("าิีุู") for _ in range(300)]
        for _ in range(20)
    ]
    bench = passages(map("".join, words), ["".join(page[40:80]) for page in words[:10]])
    assert score(bm25(bench)) == 1
    assert score(bm25(bench, "--set=pages.terms=mteb")) < 0.5


def test_a_page_that_matches_nothing_casts_no_vote():
    bench = passages(["aaa", *(f"zzz yyy {n}" for n in range(20))], ["a"])
    dense = texts.write_dense_package(Path("dense"))
    words, vectors, fused = ask("eval", bench, "--encoder=bm25", "--encoder", dense, "--fuse=rrf")[
        "results"
    ]
    assert [ranking["pages"] for ranking in lines(words, "rankings")] == [[]]
    assert score(vectors) == score(fused) == 1
    assert ask("verify", fused["path"], "--depth=encoder")["ok"]


def test_ocr_puts_no_spaces_between_chinese_characters():
    result = bm25(documents(scanned("水泵的保修期为两年，请保留发票。"), "保修期"))
    assert exported(result)[0] == "水泵的保修期为两年，请保留发票。"


@needs_russian
def test_russian_is_read_with_a_file_that_is_pinned_and_packed(monkeypatch, new_home, key):
    bench = documents(scanned(RUSSIAN), "гарантия на насос")
    assert "--locked" in run("eval", bench, "--encoder=bm25", "--locked", code=3).err
    result = bm25(bench, "--key", key)
    assert exported(result)[0] == RUSSIAN.replace("<br>", " ")
    ask("pack", result["path"], "--out=result.tar.zst")
    ask("pack", bench, "--out=bench.tar.zst")

    monkeypatch.setenv("TESSDATA_PREFIX", "nowhere")
    new_home()
    assert ask("verify", "result.tar.zst", "--depth=encoder", "--key=key.pub")["ok"]
    shutil.rmtree("lockfiles")
    ask("unpack", "bench.tar.zst")
    assert bm25(bench, "--offline")["result_id"] == result["result_id"]


def test_a_missing_language_file_stops_the_run_before_ocr(monkeypatch):
    monkeypatch.setenv("TESSDATA_PREFIX", "nowhere")
    said = run(
        "eval", documents(scanned(RUSSIAN), "насос"), "--encoder=bm25", "--verbose", code=3
    ).err
    assert "tesseract-ocr-rus" in said and "Reading by OCR" not in said


@needs_russian
def test_a_script_that_nothing_names_is_refused_and_the_advice_works():
    scan = scanned(RUSSIAN)
    scan[0].set_rotation(180)
    bench = documents(scan, "24")
    said = run("eval", bench, "--encoder=bm25", code=2).err
    assert "a.pdf#page=1" in said and "--language" in said
    assert not Path("manifests").exists()
    assert "насос" in exported(bm25(bench, "--language=russian", "--language=english"))[0]


def test_the_default_encoder_reads_a_turned_scan_as_bm25_does(minilm):
    scan = scanned(WARRANTY)
    scan[0].set_rotation(180)
    scan.insert_pdf(printed("Garden pumps are on sale this week"))
    bench = documents(scan, "How long is the pump warranty?")
    default, words = ask("eval", bench, "--index=full"), bm25(bench)
    assert score(default) == score(words) == 1
    assert sources(default) == sources(words) == {"layer": 3, "ocr": 1}


@pytest.mark.parametrize(
    ("encoding", "queries"),
    [
        ("gb18030", ["水泵的保修期是多久？", "公司去年的营业收入是多少？"]),
        ("cp1251", ["Каков срок гарантии насоса?", "Когда ходит паром?"]),
        ("cp932", ["ポンプの保証期間は何年ですか？", "フェリーは何時に出ますか？"]),
        ("cp1250", ["Jak długa jest gwarancja na pompę?", "Kiedy odpływa prom zimą?"]),
        ("cp1252", ["Quelle est la durée de la garantie ?", "Où est le dépôt ?"]),
    ],
)
def test_a_table_is_read_in_the_code_page_that_excel_wrote(encoding, queries):
    bench = documents(printed("pump"), *queries, encoding=encoding)
    assert exported(bm25(bench), "queries") == queries
