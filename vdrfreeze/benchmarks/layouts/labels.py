"""Reads the layouts `counting` and `parsing`, which have labels and nothing to retrieve."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from vdrfreeze.benchmarks.tables import text_file
from vdrfreeze.benchmarks.tables.reader import PathOf
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Count, Pin, Record
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.task import Page, Query, Question, ReferenceBlock, Task

MODALITIES = ("image", "text", "audio")
DIFFICULTIES = {"zero": 0, "easy": 10, "medium": 100, "hard": 2**53}  # by the largest count
PAGE_FACETS = {"page_type": "data_source", "language": "language", "layout": "layout"}
FORMS = {
    "counting": 'Each file holds {"questions": [{"question_id": 1, "count": 7}, ...]}.',
    "parsing": "The file is OmniDocBench's: a list of pages, each with layout_dets and page_info.",
}


class _CountQuestion(Record, frozen=True):
    question_id: int | str
    count: Count
    level: int | str | None = None
    question: Any = None


class _LabelFile(Record, frozen=True):
    """One *_label.json of the counting layout: the questions about one sample."""

    questions: list[_CountQuestion]
    type: str = ""
    target_file_path: Any = None
    target_text: Any = None


class _Element(Record, frozen=True):
    """One annotated region of a page in OmniDocBench's ground truth."""

    category_type: str
    anno_id: int | str | None = None
    order: int | None = None
    ignore: bool = False
    text: str | None = None
    latex: str | None = None
    html: str | None = None


class _PageInfo(Record, frozen=True):
    image_path: str
    page_attribute: dict[str, Any] = {}


class _Relation(Record, frozen=True):
    source_anno_id: int | str
    target_anno_id: int | str
    relation_type: str = ""


class _Extra(Record, frozen=True):
    relation: list[_Relation] = []


class _Page(Record, frozen=True):
    """One page of OmniDocBench's ground truth, which is a list of these."""

    layout_dets: list[_Element]
    page_info: _PageInfo
    extra: _Extra = _Extra()


def read(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool) -> Task:
    """Read the labels as a task, so that they can be counted, pinned and packed like any other.

    Each labelled sample counts as a page with no image, and each question as a query with no qrels.
    """
    labelled = questions(spec, files, path_of)
    sample_ids = [question.id for question in labelled]
    if spec.layout == "counting":  # its ids are FILE#QUESTION
        sample_ids = [question_id.rpartition("#")[0] for question_id in sample_ids]
    pages = [Page(sample_id, None) for sample_id in dict.fromkeys(sample_ids)]
    queries = [
        Query(question.id, question.id, row, {}, question.facets)
        for row, question in enumerate(labelled)
    ]
    return Task(spec, files, pages, queries, [])


def questions(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf) -> list[Question]:
    """Return the questions in a task's label files, each with its reference, in file order.

    Raises BadInput if a file does not have the layout's form, or if an id is repeated.
    """
    role, schema, to_questions = READERS[spec.layout]
    found: dict[str, Question] = {}
    for pin in files[role]:
        try:
            document = json.loads(text_file.read(path_of(pin), pin.path).content)
            parsed = msgspec.convert(document, schema, strict=False)
        except (ValueError, RecursionError) as error:
            problem = f"{pin.path} does not hold {spec.layout} labels: {error}"
            raise BadInput(problem, FORMS[spec.layout]) from error
        for question in to_questions(pin.path, parsed):
            if found.setdefault(question.id, question) is not question:
                raise BadInput(f"{pin.path} has {question.id} twice", "Give each its own id.")
    return list(found.values())


def _counting_questions(path: str, label: _LabelFile) -> Iterator[Question]:
    """Yield a label file's questions. The modality is a folder in its path, or else its type."""
    hints = [*path.lower().split("/"), label.type.lower()]
    modality = next((hint for hint in hints if hint in MODALITIES), "other")
    media, passage = (
        str(one) if one else None for one in (label.target_file_path, label.target_text)
    )
    for question in label.questions:
        difficulty = next(
            name for name, max_count in DIFFICULTIES.items() if question.count <= max_count
        )
        facets = {"modality": [modality], "difficulty": [difficulty]}
        if question.level is not None:
            facets["level"] = [str(question.level)]
        yield Question(
            f"{path}#{question.question_id}",
            question.count,
            facets,
            None,
            str(question.question or ""),
            media,
            passage,
        )


def _parsing_questions(_: str, pages: list[_Page]) -> Iterator[Question]:
    """Yield a question for each page, named after its image, whose reference is its blocks."""
    for page in pages:
        attributes = page.page_info.page_attribute
        image_path = page.page_info.image_path
        stem = image_path.rpartition("/")[2].rpartition(".")[0]
        facets = {
            facet: [str(attributes[key])] for facet, key in PAGE_FACETS.items() if key in attributes
        }
        yield Question(stem or image_path, _reference_blocks(page), facets, media=image_path)


def _reference_blocks(page: _Page) -> list[ReferenceBlock]:
    """Return a page's blocks in reading order, without the empty and the ignored ones.

    Elements that continue one another become one block, except that tables stay apart.
    """
    groups = _truncation_groups(page)
    elements = sorted(page.layout_dets, key=lambda element: element.order or 0)
    blocks: dict[object, ReferenceBlock] = {}
    for index, element in enumerate(elements):
        content = _content(element)
        if not content or element.ignore:
            continue
        kind = element.category_type
        group = groups[element.anno_id]
        key = frozenset(group) if len(group) > 1 and kind != "table" else index
        block = blocks.get(key, ReferenceBlock(kind, "", element.order))
        blocks[key] = replace(block, content=block.content + content)
    return list(blocks.values())


def _truncation_groups(page: _Page) -> dict[int | str | None, set[int | str | None]]:
    """Map each element's id to the ids that "truncated" relations join it with, and its own."""
    groups = {element.anno_id: {element.anno_id} for element in page.layout_dets}
    for relation in page.extra.relation:
        if relation.relation_type == "truncated":
            source_group = groups.get(relation.source_anno_id, set())
            target_group = groups.get(relation.target_anno_id, set())
            joined = source_group | target_group
            groups |= dict.fromkeys(joined, joined)
    return groups


def _content(element: _Element) -> str | None:
    """Return a table's HTML, a displayed equation's LaTeX, or any other element's text."""
    if element.category_type == "table":
        return element.html
    if element.category_type == "equation_isolated":
        return element.latex
    return element.text


# By layout: the role of its files, their schema, and what makes questions of a parsed file.
READERS: dict[str, tuple[str, Any, Callable[[str, Any], Iterator[Question]]]] = {
    "counting": ("labels", _LabelFile, _counting_questions),
    "parsing": ("truth", list[_Page], _parsing_questions),
}
