"""The layouts `counting` and `parsing`. They have nothing to retrieve, so only labels are read."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.answers import Question, ReferenceBlock
from vdrfreeze.formats.base import Count, Pin, Record
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.task import Page, Query, Task
from vdrfreeze.tables import text_file
from vdrfreeze.tables.reader import PathOf

MODALITIES = ("image", "text", "audio")
DIFFICULTIES = {"zero": 0, "easy": 10, "medium": 100, "hard": 2**53}  # by the largest count
PAGE_FACETS = {"page_type": "data_source", "language": "language", "layout": "layout"}


class _Asked(Record, frozen=True):
    question_id: int | str
    count: Count
    level: int | str | None = None


class _Label(Record, frozen=True):
    questions: list[_Asked]
    type: str = ""


class _Element(Record, frozen=True):
    category_type: str
    anno_id: int | str | None = None
    order: int | None = None
    ignore: bool = False
    text: str | None = None
    latex: str | None = None
    html: str | None = None


class _Info(Record, frozen=True):
    image_path: str
    page_attribute: dict[str, Any] = {}


class _Relation(Record, frozen=True):
    source_anno_id: int | str
    target_anno_id: int | str
    relation_type: str = ""


class _Extra(Record, frozen=True):
    relation: list[_Relation] = []


class _Page(Record, frozen=True):
    layout_dets: list[_Element]
    page_info: _Info
    extra: _Extra = _Extra()


def read(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool) -> Task:
    """As a task, so that it can be counted, pinned and packed. A labelled file counts as a page."""
    asked = questions(spec, files, path_of)
    samples = dict.fromkeys(
        q.id.rpartition("#")[0] if spec.layout == "counting" else q.id for q in asked
    )
    queries = [Query(q.id, q.id, row, {}, q.facets) for row, q in enumerate(asked)]
    return Task(spec, files, [Page(name, None) for name in samples], queries, [])


def questions(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf) -> list[Question]:
    role, schema, reader = READERS[spec.layout]
    found: dict[str, Question] = {}
    for pin in files[role]:
        try:
            document = json.loads(text_file.read(path_of(pin), pin.path).content)
            parsed = msgspec.convert(document, schema, strict=False)
        except (ValueError, RecursionError) as error:
            advice = "docs/predictions.md describes the layout."
            raise BadInput(
                f"{pin.path} does not hold {spec.layout} labels: {error}", advice
            ) from error
        for question in reader(pin.path, parsed):
            if found.setdefault(question.id, question) is not question:
                raise BadInput(f"{pin.path} has {question.id} twice", "Give each its own id.")
    return list(found.values())


def _counts(path: str, label: _Label) -> Iterator[Question]:
    modality = next(
        (m for m in (*path.lower().split("/"), label.type.lower()) if m in MODALITIES), "other"
    )
    for asked in label.questions:
        band = next(name for name, most in DIFFICULTIES.items() if asked.count <= most)
        facets = {"modality": [modality], "difficulty": [band]}
        facets |= {} if asked.level is None else {"level": [str(asked.level)]}
        yield Question(f"{path}#{asked.question_id}", asked.count, facets)


def _pages(_: str, pages: list[_Page]) -> Iterator[Question]:
    for page in pages:
        attributes, image = page.page_info.page_attribute, page.page_info.image_path
        facets = {
            facet: [str(attributes[key])] for facet, key in PAGE_FACETS.items() if key in attributes
        }
        yield Question(image.rpartition("/")[2].rpartition(".")[0] or image, _blocks(page), facets)


def _blocks(page: _Page) -> list[ReferenceBlock]:
    """Blocks that are related as truncated become one."""
    groups = {element.anno_id: {element.anno_id} for element in page.layout_dets}
    for relation in (r for r in page.extra.relation if r.relation_type == "truncated"):
        joined = groups.get(relation.source_anno_id, set()) | groups.get(
            relation.target_anno_id, set()
        )
        groups |= dict.fromkeys(joined, joined)
    blocks: dict[object, ReferenceBlock] = {}
    for place, element in enumerate(sorted(page.layout_dets, key=lambda e: e.order or 0)):
        kind, group = element.category_type, groups[element.anno_id]
        content = {"table": element.html, "equation_isolated": element.latex}.get(
            kind, element.text
        )
        if content and not element.ignore:
            key = frozenset(group) if len(group) > 1 and kind != "table" else place
            so_far = blocks.get(key, ReferenceBlock(kind, "", element.order))
            blocks[key] = replace(so_far, content=so_far.content + content)
    return list(blocks.values())


READERS: dict[str, tuple[str, Any, Callable[[str, Any], Iterator[Question]]]] = {
    "counting": ("labels", _Label, _counts),
    "parsing": ("truth", list[_Page], _pages),
}
