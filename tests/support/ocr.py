"""A stand-in for OCR's models."""

from support import toy
from vdrfreeze.content.text import ocr
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.task import Word


def use_ocr(monkeypatch, readings, moved=()):
    """Have `toy.png(n)` read as the n-th of these. The words of the `moved` pages lie elsewhere."""
    keys = {toy.colours(key).tobytes(): key for key in range(len(readings))}

    def read(_, page):
        key = keys[page.tobytes()]
        x = 0.5001 if key in moved else 0.5
        words = [Word(word, x, 0.5) for word in readings[key].split()]
        return ocr.Read(PageText.of_words("ocr", words))

    monkeypatch.setattr(ocr, "_reader", lambda *_: None)
    monkeypatch.setattr(ocr, "read", read)
