"""One page of OmniDocBench's ground truth, and the Markdown that matches it."""

import json

ELEMENTS = [
    {"category_type": "header", "text": "Running head"},
    {"category_type": "title", "text": "Harbour fees", "order": 1},
    {"category_type": "text_block", "text": "Boats pay by their", "order": 2, "anno_id": 7},
    {"category_type": "text_block", "text": "length $ \\alpha $.", "order": 3, "anno_id": 8},
    {"category_type": "equation_isolated", "latex": "$$\n\\mathbf{f} = 2 l\n$$", "order": 4},
    {
        "category_type": "table",
        "html": "<table><thead><tr><th>ab</th><th>c</th></tr></thead></table>",
    },
]
CUT = {"source_anno_id": 7, "target_anno_id": 8, "relation_type": "truncated"}
TITLE, TEXT, FORMULA, TABLE = (
    "# Harbour fees",
    "Boats pay by their length α.",
    "\\[ {f}=2l \\]",
    "| ab | c |\n|---|---|",
)


def truth(*names):
    info = [
        {"image_path": f"{name}.jpg", "page_attribute": {"data_source": name}} for name in names
    ]
    return json.dumps(
        [{"layout_dets": ELEMENTS, "page_info": i, "extra": {"relation": [CUT]}} for i in info]
    )
