"""Pages whose pixels are easily got wrong, and PDFs that take too long or too much."""

import os
import signal
import struct
import time
import zlib
from pathlib import Path

import pymupdf
import pytest
from PIL import Image
from test_pages import one_file, pixel_hash, pool_pixels, rendered, saved

from support import builders, command
from support.command import ask, run


def examples(task, kind):
    return next((one["examples"] for one in task["findings"] if one["kind"] == kind), [])


def keyed_png(depth, colour_type, row, transparent):
    """Two pixels, with a tRNS chunk. Pillow cannot write most of these."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 2, 1, depth, colour_type, 0, 0, 0),
        b"tRNS": struct.pack(f">{len(transparent)}H", *transparent),
        b"IDAT": zlib.compress(b"\0" + bytes.fromhex(row)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )


@pytest.mark.parametrize(
    "png",
    [
        (2, 0, "60", [1]),
        (4, 0, "5a", [5]),
        (8, 0, "55aa", [0x55]),
        (16, 0, "5555aaaa", [0x5555]),
        (8, 2, "555555aaaaaa", [0x55] * 3),
        (16, 2, "5555" * 3 + "aaaa" * 3, [0x5555] * 3),
    ],
    ids=str,
)
def test_a_transparent_colour_follows_the_protocol_at_any_depth(encoder, png):
    for protocol, first in {"standard": 255, "mteb": 0x55}.items():
        expected = Image.frombytes("L", (2, 1), bytes([first, 0xAA]))
        assert pool_pixels("a.png", keyed_png(*png), encoder, protocol) == pixel_hash(expected)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("name", ["fax.tif", "fax.png", "fax.jpg"])
def test_two_inches_by_one_keep_their_shape_at_any_resolutions(name, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    kind = Image.registered_extensions()[name[-4:]]
    data = saved(Image.new("L", (408, 98)), kind, dpi=(204, 98), exif=exif)
    (task,) = ask("render", one_file(name, data))["tasks"]
    (page,) = task["pages"]
    assert (page["width"], page["height"]) == ((408, 204) if orientation == 1 else (204, 408))
    assert examples(task, "stretched-pages") == [name]


def test_other_protocols_take_a_fax_as_their_evaluators_do(encoder):
    fax = Image.new("1", (204, 98), 1)
    data = saved(fax, "TIFF", dpi=(204, 98), compression="group3")
    assert pool_pixels("f.tif", data, encoder, "mteb") == pixel_hash(fax)


@pytest.mark.parametrize("dpi", [(72, 71), (300, 1), (0, 0)])
def test_a_rounded_or_senseless_resolution_changes_nothing(dpi):
    (page,) = rendered("a.png", saved(Image.new("L", (200, 100)), dpi=dpi))
    assert (page["width"], page["height"]) == (200, 100)


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF"])
def test_frames_that_are_not_used_are_named(kind):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = saved(first, kind, save_all=True, append_images=[second], lossless=True)
    (task,) = ask("render", one_file("a.png", data))["tasks"]
    assert [page["pixels"] for page in task["pages"]] == [pixel_hash(first)]
    assert examples(task, "unused-frames") == ["a.png"]


def test_a_page_that_is_also_given_as_an_image_is_named():
    data = builders.text_pdf("pump", "valve", "")
    files = {"other.png": builders.text_pdf("valve 2"), "x.jpg": builders.text_pdf("valve")}
    files["blank.png"] = builders.text_pdf("")
    for name, page in files.items():
        files[name] = pymupdf.open(stream=page)[0].get_pixmap(dpi=100).tobytes(name[-3:])
    (task,) = ask("inspect", builders.write(one_file("a.pdf", data), files))["tasks"]
    assert examples(task, "pages-in-two-forms") == ["x.jpg looks like a.pdf#page=2"]


@pytest.mark.parametrize("side", [14_400, 13_000], ids=["our limit", "MuPDF's"])
def test_a_page_that_is_too_large_is_not_called_damaged(side):
    document = pymupdf.open()
    document.new_page(width=side, height=side)
    error = run("render", one_file("a.pdf", document.tobytes()), code=2).err
    assert "a.pdf, page 1 at 144 dpi" in error
    assert "Lower --dpi" in error
    assert "damaged" not in error


def endless_pdf(*endless):
    """A page for each flag. If it is true, the page has forms that each draw the next ten times."""
    document = pymupdf.open()
    resources, content = "<<>>", b"0 0 1 1 re f"
    for _ in range(12):
        form = document.get_new_xref()
        document.update_object(form, f"<</Subtype/Form/BBox[0 0 99 99]/Resources{resources}>>")
        document.update_stream(form, content)
        resources, content = f"<</XObject<</F {form} 0 R>>>>", b"/F Do " * 10
    for is_endless in endless:
        page = document.new_page(width=99, height=99)
        if is_endless:
            document.xref_set_key(page.xref, "Resources", resources)
            document.update_object(stream := document.get_new_xref(), "<<>>")
            document.update_stream(stream, content)
            page.set_contents(stream)
    return document.tobytes()


def test_a_page_that_is_too_slow_is_named_and_the_next_is_rendered(monkeypatch):
    monkeypatch.setenv("VDRFREEZE_PAGE_SECONDS", "1")
    (task,) = ask("inspect", one_file("a.pdf", endless_pdf(False, True, False)))["tasks"]
    (example,) = examples(task, "undecodable-pages")
    assert "a.pdf, page 2, is too slow" in example
    assert examples(task, "identical-pages") == ["a.pdf#page=3 repeats a.pdf#page=1"]


@pytest.mark.slow
def test_a_pdf_with_many_slow_pages_is_soon_given_up(monkeypatch):
    monkeypatch.setenv("VDRFREEZE_PAGE_SECONDS", "1")
    error = ask("render", one_file("a.pdf", endless_pdf(*[True] * 20)), code=2)["error"]
    assert "Lower --dpi" in error["advice"]
    assert len(error["evidence"]) == 3
    assert "damaged" not in str(error)


def busy_children(pid):
    """The descendants of a process that have used more than two seconds of processor time."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[1]) == pid and int(fields[11]) > 2 * os.sysconf("SC_CLK_TCK"):
            yield stat.parent


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it finds the worker through /proc")
@pytest.mark.parametrize(
    ("number", "code", "pages"),
    [(signal.SIGINT, 130, 1), (signal.SIGTERM, 130, 30)],
)
def test_a_signal_ends_an_endless_page_and_leaves_no_worker(monkeypatch, number, code, pages):
    monkeypatch.setenv("VDRFREEZE_PAGE_SECONDS", "100")
    with command.start("render", one_file("a.pdf", endless_pdf(*[True] * pages))) as process:
        while not any(busy_children(process.pid)):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(number)
        _, error = process.communicate(timeout=30)  # the workers hold the same pipes
    assert process.returncode == code
    assert "Traceback" not in error
