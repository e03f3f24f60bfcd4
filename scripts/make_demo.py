"""Write the demo benchmark's PDFs and questions: `uv run scripts/make_demo.py`.

Every name and figure is made up, and the questions are model-labelled. The two annual reports
and the two pump sheets are look-alikes, one page is a picture with no text layer, and some
answers are only in a chart's bars.
"""

import csv
import io
from pathlib import Path

import numpy as np
import pymupdf
from PIL import Image, ImageFilter

FOLDER = Path(__file__).parent.parent / "vdrfreeze" / "benchmarks" / "demo"
# In points:
WIDTH = 480
HEIGHT = 360
MARGIN = 36

INK = (0.1, 0.1, 0.12)
NAVY = (0.09, 0.2, 0.38)
TEAL = (0.1, 0.55, 0.55)
PALE = (0.92, 0.95, 0.97)
RED = (0.75, 0.1, 0.1)

QUESTIONS = [
    ("How many passengers did the ferries carry in 2024?", "ferries-2024.pdf", "1"),
    ("Who chaired Tarnholm Ferries in 2023?", "ferries-2023.pdf", "1"),
    ("Which route was least punctual in 2023?", "ferries-2023.pdf", "2"),
    ("What did a trip to Skarv Island cost in 2024?", "ferries-2024.pdf", "2"),
    ("In which quarter of 2024 was the most diesel burned?", "ferries-2024.pdf", "3"),
    ("Which year's fuel chart has its tallest bar last?", "ferries-2023.pdf", "3"),
    ("Which vessel runs on batteries?", "ferries-2024.pdf", "4"),
    ("Which boat was taken out of service after hitting the pier?", "ferries-2023.pdf", "4"),
    ("Compare the fares in 2024 with the year's total ticket revenue.", "ferries-2024.pdf", "1-2"),
    ("What is the maximum head of the KP-40?", "pump-manual.pdf", "1"),
    ("How heavy is the larger pump?", "pump-manual.pdf", "2"),
    ("At what flow is the pump most efficient?", "pump-manual.pdf", "3"),
    ("What does error code E3 mean?", "pump-manual.pdf", "4"),
    ("The motor keeps getting too hot. What should I do?", "pump-manual.pdf", "4"),
    ("Which part fixes a leaking shaft, and how often is it changed?", "pump-manual.pdf", "4-5"),
    ("When does the library open on Saturdays?", "library-board.pdf", "1"),
    ("What takes the largest share of the library's money?", "library-board.pdf", "2"),
    ("Who donated the collection of sea charts?", "library-board.pdf", "3"),
    ("Was a gift accepted, and on what condition?", "library-board.pdf", "1;3"),
    ("Which page carries a red stamp?", "library-board.pdf", "3"),
]


def new_page(document, owner, title):
    """Add a page with a banner that names the document and the page, and return it."""
    page = document.new_page(width=WIDTH, height=HEIGHT)
    page.draw_rect((0, 0, WIDTH, 64), color=None, fill=NAVY)
    page.insert_text((MARGIN, 24), owner, fontsize=9, color=PALE)
    page.insert_text((MARGIN, 49), title, fontsize=18, fontname="hebo", color=(1, 1, 1))
    return page


def write(page, lines, top=104, font="helv"):
    """Write lines of text at the left margin, the first with its baseline at `top`."""
    page.insert_text((MARGIN, top), lines, fontsize=12, fontname=font, lineheight=1.9, color=INK)


def draw_table(page, rows, lefts):
    """Draw a striped table whose first row is bold. `lefts` are the columns' offsets."""
    for number, row in enumerate(rows):
        top = 90 + 36 * number
        if number % 2 == 0:
            page.draw_rect((MARGIN - 6, top, WIDTH - MARGIN, top + 36), color=None, fill=PALE)
        for left, cell in zip(lefts, row, strict=True):
            font = "helv" if number else "hebo"
            page.insert_text((MARGIN + left, top + 22), cell, fontsize=11, fontname=font, color=INK)


def draw_bars(page, caption, bars):
    """Draw a bar chart of values by label. The values themselves are not printed."""
    write(page, [caption], top=92)
    step = (WIDTH - 2 * MARGIN) / len(bars)
    for number, (label, value) in enumerate(bars.items()):
        left = MARGIN + step * number + 14
        top = 310 - 190 * value / max(bars.values())
        page.draw_rect((left, top, left + step - 28, 310), color=None, fill=TEAL)
        page.insert_text((left + 4, 328), label, fontsize=11, color=INK)
    page.draw_line((MARGIN, 310), (WIDTH - MARGIN, 310), color=INK)


def ferry_report(year, summary, routes, fuel, fleet):
    """Build a four-page annual report, which has the same layout in every year."""
    document = pymupdf.open()
    owner = f"Tarnholm Ferries, annual report {year}"
    write(new_page(document, owner, "The year in brief"), summary)
    header = ("Route", "Crossings", "On time", "Fare")
    draw_table(new_page(document, owner, "Routes"), [header, *routes], (0, 150, 250, 330))
    quarters = dict(zip(("Q1", "Q2", "Q3", "Q4"), fuel, strict=True))
    draw_bars(new_page(document, owner, "Fuel"), "Diesel used, by quarter", quarters)
    write(new_page(document, owner, "The fleet"), fleet)
    return document


def ferries_2023():
    """Build the ferry company's report for 2023."""
    return ferry_report(
        2023,
        [
            "We carried 412,000 passengers and 61,500 vehicles.",
            "Ticket revenue came to 5.8 million crowns.",
            "Storms closed the harbour on nine days.",
            "Ingrid Solvang chaired the board.",
        ],
        [
            ("Skarv Island", "2,140", "94%", "12.00"),
            ("North Quay", "3,905", "97%", "6.50"),
            ("Lighthouse Point", "780", "81%", "18.00"),
        ],
        (310, 290, 340, 430),
        [
            "MV Puffin, built in 1998, carries 240 people.",
            "MV Cormorant struck the landing stage in October",
            "and was withdrawn for repairs to her bow.",
        ],
    )


def ferries_2024():
    """Build the ferry company's report for 2024."""
    return ferry_report(
        2024,
        [
            "We carried 447,000 passengers and 64,200 vehicles.",
            "Ticket revenue came to 6.6 million crowns.",
            "Storms closed the harbour on four days.",
            "Mattis Brekke chaired the board.",
        ],
        [
            ("Skarv Island", "2,260", "88%", "13.50"),
            ("North Quay", "4,010", "98%", "7.00"),
            ("Lighthouse Point", "815", "92%", "19.00"),
        ],
        (330, 390, 250, 210),
        [
            "MV Puffin, built in 1998, carries 240 people.",
            "MV Cormorant returned to service in March.",
            "MV Tern, our first electric ferry, joined in July.",
        ],
    )


def pump_manual():
    """Build a five-page manual, which opens with two look-alike data sheets."""
    document = pymupdf.open()
    owner = "Kestrel pumps, owner's manual"
    for model, values in (
        ("KP-40", ("32 m", "40 l/min", "550 W", "9.5 kg")),
        ("KP-90", ("48 m", "90 l/min", "1,100 W", "16 kg")),
    ):
        rows = zip(("Maximum head", "Maximum flow", "Motor", "Weight"), values, strict=True)
        page = new_page(document, owner, f"{model} data sheet")
        draw_table(page, [("Property", "Value"), *rows], (0, 220))
    efficiency = {"15": 31, "30": 52, "45": 66, "60": 71, "75": 58, "90": 35}
    draw_bars(new_page(document, owner, "Performance"), "Efficiency by litres a minute", efficiency)
    faults = [
        ("Code", "Cause", "Remedy"),
        ("E1", "Running dry", "Prime the inlet hose"),
        ("E2", "Thermal cut-out", "Clear the fan cover"),
        ("E3", "Blocked impeller", "Flush the housing"),
        ("E4", "Water at the shaft", "Fit seal kit S-12"),
    ]
    draw_table(new_page(document, owner, "Faults"), faults, (0, 70, 230))
    schedule = [
        "Rinse the inlet filter every month.",
        "Grease the bearings every 500 hours.",
        "Replace seal kit S-12 every two years.",
        "Drain the pump before the first frost.",
    ]
    write(new_page(document, owner, "Maintenance"), schedule)
    return document


def library_board():
    """Build three pages of board papers, the last of which has no text layer."""
    document = pymupdf.open()
    owner = "Tarnholm Library, board papers"
    minutes = [
        "1. Saturday hours will be 10:00 to 16:00.",
        "2. The roof repair is put off until spring.",
        "3. The board accepts the gift in the attached letter.",
    ]
    write(new_page(document, owner, "Minutes of 12 May"), minutes)
    budget = {"Books": 21, "Staff": 54, "Building": 17, "Events": 8}
    draw_bars(new_page(document, owner, "Budget"), "Planned spending for next year", budget)
    page = document.new_page(width=WIDTH, height=HEIGHT)
    page.insert_image(page.rect, stream=scanned_letter())
    return document


def scanned_letter():
    """Return a JPEG of a stamped letter, skewed, blurred and grainy as if from a scanner."""
    page = pymupdf.open().new_page(width=WIDTH, height=HEIGHT)
    letter = [
        "Dear members of the board,",
        "I wish to give the library my late father's",
        "collection of 140 sea charts, provided that",
        "they are never sold or split up.",
        "Yours faithfully,",
        "Oddny Havstad",
    ]
    write(page, letter, top=80, font="cour")
    page.draw_rect((320, 260, 440, 300), color=RED, width=2)
    page.insert_text((332, 287), "RECEIVED", fontsize=18, fontname="hebo", color=RED)
    clean = page.get_pixmap(dpi=110).pil_image()
    turned = clean.rotate(1.4, Image.Resampling.BICUBIC, fillcolor="white")
    grain = np.random.default_rng(0).normal(0, 5, (turned.height, turned.width, 1))
    paper = np.asarray(turned.filter(ImageFilter.GaussianBlur(0.5))) * (0.95, 0.93, 0.86) + grain
    jpeg = io.BytesIO()
    Image.fromarray(paper.clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=50)
    return jpeg.getvalue()


def main():
    """Write each document, named after the function that builds it, and questions.csv."""
    (FOLDER / "documents").mkdir(parents=True, exist_ok=True)
    for build in (ferries_2023, ferries_2024, pump_manual, library_board):
        path = FOLDER / "documents" / f"{build.__name__.replace('_', '-')}.pdf"
        build().save(path, garbage=4, deflate=True, no_new_id=True)
    with (FOLDER / "questions.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [("query", "document", "pages"), *QUESTIONS]
        )


if __name__ == "__main__":
    main()
