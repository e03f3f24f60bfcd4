"""The ways in which a page gets copied into a training set."""

import io

from PIL import Image


def saved(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def _cropped(page):
    x, y = round(page.width * 0.015), round(page.height * 0.015)
    return page.crop((x, y, page.width - x, page.height - y))


COPIES = {
    "recompressed": lambda page: Image.open(io.BytesIO(saved(page, "JPEG", quality=50))),
    "rescaled": lambda page: page.resize((page.width // 2, page.height // 2), Image.LANCZOS),
    "grey": lambda page: page.convert("L"),
    "cropped": _cropped,
    "turned": lambda page: page.rotate(1, Image.BICUBIC, fillcolor="white"),
}
