"""PDFs and images, good and bad."""

import hashlib
import io
import struct
import zlib

import numpy as np
import pymupdf
import pytest
from PIL import Image

from support import builders, results, toy
from support.command import ask, run

AES = pymupdf.PDF_ENCRYPT_AES_256
GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pixel_hash(image):
    return hashlib.sha256(saved(image.convert("RGB"), "PPM")).hexdigest()


def one_file(name, data):
    return builders.write(
        "bench", {name: data, "questions.csv": f"query,document,pages\nq,{name},1"}
    )


def rendered(name, data, *options):
    return ask("render", one_file(name, data), *options)["tasks"][0]["pages"]


def pool_pixels(name, data, encoder, protocol):
    result = ask("eval", one_file(name, data), "--encoder", encoder, "--protocol", protocol)
    return results.lines(result, "pool")[0]["pixels"]


def test_render_records_settings_versions_and_the_hash_of_the_pixels():
    data = builders.text_pdf("hello")
    shown = ask("render", one_file("a.pdf", data))
    ppm = pymupdf.open(stream=data)[0].get_pixmap(dpi=144).tobytes("ppm")
    (page,) = shown["tasks"][0]["pages"]
    assert (page["id"], page["width"], page["height"]) == ("a.pdf#page=1", 400, 200)
    assert page["pixels"] == hashlib.sha256(ppm).hexdigest()
    assert shown["tasks"][0]["render"]["dpi"] == 144
    assert shown["versions"]["mupdf"] == pymupdf.mupdf_version
    assert rendered("a.pdf", data, "--dpi", 72)[0]["width"] == 200


def test_a_rotated_and_cropped_page_is_drawn_as_a_reader_shows_it():
    with pymupdf.open(stream=builders.text_pdf("hello")) as document:
        document[0].set_cropbox(pymupdf.Rect(0, 0, 150, 100))
        document[0].set_rotation(90)
        (page,) = rendered("a.pdf", document.tobytes())
    assert (page["width"], page["height"]) == (200, 300)


def test_encryption_without_a_password_is_accepted():
    assert len(rendered("a.pdf", builders.text_pdf("x", encryption=AES, owner_pw="owner"))) == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (builders.text_pdf("x", encryption=AES, user_pw="secret"), "password-protected"),
        (builders.text_pdf("x", "y", "z")[:-300], "damaged"),
        (b"<html>Not found</html>", "not a PDF"),
        (b"", "not a PDF"),
    ],
    ids=["password", "cut off", "html", "empty"],
)
def test_a_bad_pdf_is_named(encoder, data, cause):
    bench = builders.write(builders.documents(), {"bad.pdf": data})
    error = run("eval", bench, "--encoder", encoder, code=2).err
    assert "bad.pdf is" in error
    assert cause in error


def test_an_empty_folder_is_named(tmp_path):
    (tmp_path / "nothing").mkdir()
    assert "nothing is empty" in run("eval", "nothing", code=2).err


def test_every_missing_document_is_named(encoder):
    bench = builders.documents(questions=builders.QUESTIONS + "x,c.pdf,1\ny,d.pdf,1\n")
    error = run("eval", bench, "--encoder", encoder, code=2).err
    assert "c.pdf (questions.csv, line 5)" in error
    assert "d.pdf (questions.csv, line 6)" in error


@pytest.mark.parametrize(
    ("name", "image"),
    [
        *(
            (f"{mode}.png", Image.fromarray(GREY).convert(mode))
            for mode in ("L", "LA", "P", "RGBA")
        ),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
        *((f"plain.{ending}", Image.fromarray(GREY)) for ending in ("bmp", "gif")),
    ],
)
def test_images_in_any_usual_mode_give_the_same_pixels(name, image):
    data = saved(image, Image.registered_extensions()[name[-4:]])
    assert rendered(name, data)[0]["pixels"] == pixel_hash(Image.fromarray(GREY))


def test_each_frame_of_a_tiff_is_a_page():
    data = saved(
        Image.new("1", (4, 4)), "TIFF", save_all=True, append_images=[Image.new("L", (5, 4))]
    )
    assert [(p["id"], p["width"]) for p in rendered("fax.tif", data)] == [
        ("fax.tif#page=1", 4),
        ("fax.tif#page=2", 5),
    ]


@pytest.mark.parametrize(("protocol", "ground"), [("standard", "white"), ("mteb", "black")])
def test_transparency_follows_the_protocol(encoder, protocol, ground):
    image, expected = Image.new("RGBA", (4, 4), (0, 0, 0, 0)), Image.new("RGB", (4, 4), ground)
    image.putpixel((1, 1), (0, 0, 0, 255))
    expected.putpixel((1, 1), (0, 0, 0))
    assert pool_pixels("a.png", saved(image), encoder, protocol) == pixel_hash(expected)


@pytest.mark.parametrize(("protocol", "turn"), [("standard", -90), ("evie", 0)])
def test_orientation_follows_the_protocol(encoder, protocol, turn):
    (exif := Image.Exif())[0x0112] = 6
    data = saved(Image.fromarray(GREY), "JPEG", exif=exif)
    expected = Image.open(io.BytesIO(data)).rotate(turn, expand=True)
    assert pool_pixels("a.jpg", data, encoder, protocol) == pixel_hash(expected)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_exif_means_no_orientation():
    data = saved(Image.fromarray(GREY), "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7fnonsense")
    assert rendered("a.jpg", data)[0]["width"] == 8


def billion_pixel_png():
    data = bytearray(saved(Image.new("1", (1, 1))))
    data[16:24] = struct.pack(">II", 40_000, 25_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def test_bad_images_are_all_named_before_anything_is_encoded(encoder):
    cut = saved(Image.effect_noise((64, 64), 50), "JPEG")[:900]
    bench = builders.write(builders.documents(), {"cut.jpg": cut, "huge.png": billion_pixel_png()})
    error = run("eval", bench, "--encoder", encoder, "--verbose", code=2).err
    assert "cut.jpg is a damaged image" in error
    assert "huge.png has 1,000,000,000 pixels" in error
    assert "Encoding" not in error
    (task,) = ask("inspect", bench)["tasks"]
    assert (results.counts(task)[1], results.findings(task)["undecodable-pages"]) == (7, 2)


@pytest.mark.slow
def test_a_page_of_25000_pixels_a_side_and_past_pillows_limit_loads():
    (page,) = rendered("poster.png", saved(Image.new("1", (25_000, 7_200))))
    assert (page["width"], page["height"]) == (25_000, 7_200)


def test_the_same_bytes_in_another_shape_hash_differently():
    wide, tall = (saved(Image.frombytes("L", size, bytes(range(6)))) for size in ((3, 2), (2, 3)))
    assert rendered("a.png", wide)[0]["pixels"] != rendered("a.png", tall)[0]["pixels"]


def test_identical_pages_stay_in_the_pool_and_are_encoded_once(encoder):
    result = ask("eval", one_file("a.pdf", toy.pdf(1, 2, 1)), "--encoder", encoder)
    (task,) = result["tasks"]
    assert (results.counts(task)[1], results.findings(task)["identical-pages"]) == (3, 1)
    assert result["run"]["computed"]["encoding_pages"] == 2
