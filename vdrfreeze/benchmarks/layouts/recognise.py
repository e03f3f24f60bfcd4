"""Works out which layout a folder has."""

from collections.abc import Callable, Iterator, Sequence

from vdrfreeze.benchmarks.layouts import contents, judgments_file, labels, llama_index, locate
from vdrfreeze.benchmarks.layouts.globs import DOCUMENT, describe_found, first_match, matching
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import Layout, TaskSpec

SpecFor = Callable[[Layout], TaskSpec]


def layout_of(folder: str, paths: Sequence[str], spec_for: SpecFor) -> Layout:
    """Return the layout of a folder with these files. Raises BadInput if they suggest none.

    If their names suggest several, it is the first whose tables are there and have its columns.
    """
    if not paths:
        raise BadInput(f"{folder} is empty", locate.FOLDER_ADVICE)
    suggested = list(dict.fromkeys(_suggested(paths)))
    if llama_index.files_in(spec_for("beir"), paths):
        has_questions = first_match(locate.PATTERNS["questions"], paths)
        suggested.insert(len(suggested) if has_questions else 0, "beir")
    if not suggested:
        raise BadInput(f"{folder} holds no benchmark", locate.FOLDER_ADVICE, describe_found(paths))
    if len(suggested) == 1:
        return suggested[0]
    return next((one for one in suggested if _is_there(spec_for(one), paths)), suggested[0])


def _suggested(paths: Sequence[str]) -> Iterator[Layout]:
    """Yield the layouts that the files' names suggest, the likeliest first."""
    questions = locate.PATTERNS["questions"]
    if matching("{data/,}{*-,}qrels{,.*,-*,/**}", paths):
        yield "beir"
    if matching(judgments_file.NAME, paths) and matching("corpus{.*,/**}", paths):
        yield "beir"
    if not matching(questions[0], paths):
        if first_match(locate.PATTERNS["labels"], paths):
            yield "counting"
        if first_match(locate.PATTERNS["truth"], paths):
            yield "parsing"
    has_documents = matching(f"**.{DOCUMENT}", paths)
    if first_match(questions[:3], paths) or (has_documents and matching("documents/**", paths)):
        yield "documents"
    if matching("**.{parquet,arrow}", paths):
        yield "paired"
    if has_documents:
        yield "documents"


def _is_there(spec: TaskSpec, paths: Sequence[str]) -> bool:
    """Say whether each of a layout's roles has files, and the first of them has its columns."""
    try:
        found = {
            role: locate.files_for(role, spec, paths, lambda: locate.local_card(spec.source))
            for role in locate.ROLES[spec.layout]
            if role not in ("images", judgments_file.ROLE)
        }
    except BadInput:
        return False
    if spec.layout in labels.READERS:
        return contents.hold_labels(spec, found)
    return all(
        contents.fitting(role, spec, files[:1])
        for role, files in found.items()
        if role != "corpus"  # which may be huge, or images
        if files or role != "qrels"
    )
