"""Works out which of a source's files play each role in a task."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from vdrfreeze import limits
from vdrfreeze.benchmarks.layouts import card as cards
from vdrfreeze.benchmarks.layouts import column_names, contents, judgments_file, llama_index
from vdrfreeze.benchmarks.layouts.globs import (
    DOCUMENT,
    IMAGE,
    TABLE,
    WORKBOOK,
    describe_found,
    first_match,
    matching,
)
from vdrfreeze.catalog import identity
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin, Source
from vdrfreeze.formats.benchmark import Layout, TaskSpec

__all__ = ["ROLES", "TABLE", "NoMatch", "files_for", "matching"]

ROLES: dict[Layout, tuple[str, ...]] = {
    "documents": ("questions", "documents", "judgments"),
    "paired": ("rows", "images"),
    "beir": ("corpus", "queries", "qrels", "images", "candidates", "judgments"),
    "counting": ("labels",),
    "parsing": ("truth",),
}
OPTIONAL_ROLES = ("images", "candidates", "judgments")

SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(?:-\w+)?\.(?:parquet|arrow)")
SAVED = "data-*-of-*.arrow"  # by Hugging Face's save_to_disk
SPLIT_METADATA = "{data/,}{test,train,dev,val,validation,eval}/metadata.{jsonl,csv,parquet}"
OTHER_SPLIT = re.compile(r"(^|/)(train|dev|val|validation)([-._/]|$)", re.IGNORECASE)

# The usual names of files, by role; "table" serves every other role. Each pattern is tried in turn,
# and the first that matches anything decides.
PATTERNS = {
    "questions": [
        f"{{questions,question}}.{TABLE}",
        "{samples,rag_dataset,vidoseek,slidevqa_refined}.json",
        "data/samples.json",
        "data/<split>-*.parquet",
        f"queries.{TABLE}",
        f"{{questions,question,queries}}.{WORKBOOK}",
    ],
    "documents": ["documents/**", "data/documents/**", f"**.{DOCUMENT}"],
    "rows": ["<config>/<split>{-*,/*,}.parquet", "{data/,}<split>{-*,/*,}.parquet"],
    "labels": ["**_label.json"],
    "truth": ["**/OmniDocBench.json", "OmniDocBench*.json"],
    "table": [
        f"<config>/{{<split>/,}}{SAVED}",
        f"{{data/,}}<config>/<split>{{-*,/*,}}.{TABLE}",
        f"{{data/,}}<config>.{TABLE}",
        "{data/,}<config>-*.parquet",
        f"{{data/,}}<config>{{/<split>,}}.{WORKBOOK}",
    ],
}
# For a folder that names no split. These never take another split's files beside the wanted one.
LAST_RESORTS = {
    "questions": [
        "*.{csv,tsv,json,jsonl}{,.gz}",
        f"*.{WORKBOOK}",
        f"{{data/,}}<split>/metadata.{TABLE}",
        SPLIT_METADATA,
        "*.parquet",
        "*/*.{csv,tsv,json,jsonl,parquet,xlsx}",
    ],
    "rows": ["<config>/*.parquet", "{data/,}*.parquet", f"<split>/{SAVED}", f"{{*/,}}{SAVED}"],
    "table": [
        f"<config>/{{*/,}}{SAVED}",
        f"<config>/*.{TABLE}",
        f"<config>/**.{IMAGE}",
        "<config>.{trec,qrels}{,.gz}",
        "<config>{,.gz}",
        f"<config>.*.{TABLE}",  # such as MS MARCO's qrels.dev.small.tsv
    ],
}

FOLDER_ADVICE = (
    "A benchmark folder holds PDFs or images and a questions.csv with the columns query, "
    "document and pages; or corpus, queries and qrels; or Parquet rows of query, image and "
    "image_filename. With no judgments yet, a queries.txt of one query a line will do for `eval`. "
    "With no queries either, `vdrfreeze questions` has a model write some."
)


class NoMatch(BadInput):
    """One of a spec's own patterns matches no file."""


def files_for(
    role: str, spec: TaskSpec, paths: Sequence[str], card: Callable[[], str]
) -> list[str]:
    """Return those of a source's `paths` that play a role in a task.

    They are the files of all the spec's own patterns, if it has any. Otherwise the first of these
    that matches anything decides: the repository's data set card, the usual names, and names with
    no split. `card` gives the text of README.md, and is called only if needed. Raises BadInput if
    the files are missing, incomplete or ambiguous; only the OPTIONAL_ROLES may have none, and only
    if the spec does not mention them, and "qrels" if a file of judgments stands in.
    """
    found = _named_files(role, spec, paths)
    if not found and role == "images" and role not in spec.configs:
        return _usual_images(spec, paths, card)
    if not found and role == "candidates" and role not in spec.configs:
        return []
    if not found and role == judgments_file.ROLE:
        return _judgments(spec, paths)
    if not found and spec.layout == "beir" and (whole := llama_index.files_in(spec, paths)):
        return _only_data_set(spec, whole)
    if not found:
        judgments = _judgments(spec, paths)
        if role == "qrels" and judgments and not matching("**qrels**", paths):
            return []
        found = _usual_files(role, spec, [one for one in paths if one not in judgments], card)
        _require_one_table(f"{spec.source_of(role)}: the {role}", role, found)
    _require_all_shards(f"{spec.source_of(role)}: the {role}", found)
    return found


def require_known_names(spec: TaskSpec) -> None:
    """Raise BadInput if the spec names a role that no layout has, or an unknown column."""
    column_names.require_known(spec)
    roles = ROLES[spec.layout]
    for role in set(spec.files).difference(*ROLES.values()):
        problem = f"{spec.name}: the {spec.layout} layout has no files named {role}"
        raise BadInput(problem, f"Use {' or '.join(roles)}.")


def local_card(source: Source) -> str:
    """Return the text of a folder's README.md."""
    data = limits.read_file(Path(source.folder or "", "README.md"), limits.SETTINGS_BYTES)
    return data.decode("utf-8-sig", "replace")


def _judgments(spec: TaskSpec, paths: Sequence[str]) -> list[str]:
    """Return a folder's file of judgments, if it has one."""
    folder = spec.source_of(judgments_file.ROLE).folder
    found = [
        path
        for path in first_match([judgments_file.NAME, f"judgments.{WORKBOOK}"], paths)
        if folder and judgments_file.is_one(Pin(path, "", 0), Path(folder, path))
    ]
    if found and found[0].lower() != judgments_file.NAME:
        problem = f"{spec.source}: {found[0]} holds grades, which are kept only as CSV"
        raise BadInput(problem, f"Save it as {judgments_file.NAME}.")
    return found


def _only_data_set(spec: TaskSpec, paths: Sequence[str]) -> list[str]:
    """Return the one of LlamaIndex's data sets that is to be scored: not that for training."""
    for_testing = [path for path in paths if "train" not in path.lower()] or list(paths)
    if len(for_testing) > 1:
        raise BadInput(f"{spec.source} has several data sets", "Keep one of them.", for_testing)
    return for_testing


def _named_files(role: str, spec: TaskSpec, paths: Sequence[str]) -> list[str]:
    """Return the files of each of the spec's patterns in turn. Each must match something.

    The catalog's patterns need not, since a revision may have moved its files.
    """
    entry = identity.specs(spec.name).get(spec.name) if spec.source.hub else None
    is_a_hint = entry is not None and entry.files == spec.files
    found: list[str] = []
    for pattern in spec.files.get(role, []):
        matches = matching(pattern.removeprefix("./"), paths)
        if not matches and not is_a_hint:
            raise NoMatch(
                f"{spec.name}: the pattern {pattern} in files.{role} matches no file",
                "Correct or remove it. Within a pattern, * stays in one folder, and ** does not.",
                describe_found(paths),
            )
        found += matches
    found = list(dict.fromkeys(found))
    tables = _tables(found) if role != "documents" else []
    if len({path.removesuffix(".gz").rpartition(".")[0] for path in tables}) < len(tables):
        _require_one_table(f"{spec.source_of(role)}: the {role}", role, found)
    return found


def _usual_images(spec: TaskSpec, paths: Sequence[str], card: Callable[[], str]) -> list[str]:
    """Return the images to which a corpus may refer, or paired rows that have paths do."""
    if spec.layout == "beir":
        return first_match(["images{,-*,/*}.parquet", f"**.{IMAGE}"], paths)
    images = matching(f"**.{IMAGE}", paths) if spec.source.folder and not spec.sources else []
    if images and contents.cite_image_files(spec, files_for("rows", spec, paths, card)):
        return images
    return []


def _usual_files(
    role: str, spec: TaskSpec, paths: Sequence[str], card: Callable[[], str]
) -> list[str]:
    """Return a role's files by the card, or by their names. Raises BadInput if there are none."""
    config = spec.configs.get(role, "default" if role == "rows" else role)
    kind = role if role in PATTERNS else "table"

    def fill_in(patterns: Sequence[str]) -> list[str]:
        return [
            pattern.replace("<config>", config).replace("<split>", spec.split)
            for pattern in patterns
        ]

    usual = fill_in(PATTERNS[kind])
    last_resorts = fill_in(LAST_RESORTS.get(kind, []))
    if role == "corpus":
        last_resorts.append(f"collection.{TABLE}")  # MS MARCO's name
    if role == "rows" and config != "default":  # another language's rows must not stand in
        usual = usual[:1]
        last_resorts = last_resorts[:1]
    if role == "documents" and (images := _imagefolder(spec, paths, card)):
        return images
    if found := _named_by_card(role, config, spec, paths, card):
        return found
    others = [matching(pattern, paths) for pattern in last_resorts]
    if found := _by_usual_name(role, spec, first_match(usual, paths), any(others)):
        return found
    if found := _last_resort(role, spec, others):
        return _require_one_split(spec, found)
    if role == config == "qrels" and (found := _named_by_card(role, "default", spec, paths, card)):
        return found  # where MTEB looks first
    workbooks = matching("*.{xls,xlsb,numbers}", paths)
    tried = [*spec.files.get(role, []), *usual, *last_resorts]
    if role == "questions" and spec.source_of(role).folder:
        tried = ["questions.csv", "another table of questions"]  # the patterns fill a screen
    raise BadInput(
        f"{spec.source_of(role)} has no {role} file for {spec.name}",
        f"Save {workbooks[0]} as .xlsx or as CSV UTF-8." if workbooks else FOLDER_ADVICE,
        [f"expected {' or '.join(tried)}", *describe_found(paths)],
    )


def _named_by_card(
    role: str, config: str, spec: TaskSpec, paths: Sequence[str], card: Callable[[], str]
) -> list[str]:
    if "README.md" not in paths or not matching("**.parquet", paths) or role == "documents":
        return []
    patterns = cards.configs(card()).get(config, {}).get(spec.split, [])
    return sorted({path for pattern in patterns for path in matching(pattern, paths)})


def _by_usual_name(role: str, spec: TaskSpec, found: list[str], has_others: bool) -> list[str]:
    """Return the files with a role's usual name, without any that prove to be something else."""
    may_be_notes = role == "questions" and found == matching("*.txt", found)
    if not may_be_notes and not _is_ambiguous(role, found):
        return found
    return contents.fitting(role, spec, found) or ([] if may_be_notes and has_others else found)


def _last_resort(role: str, spec: TaskSpec, groups: Sequence[list[str]]) -> list[str]:
    """Return the first group of files that has the role's, without the unrelated ones in it."""
    groups = [group for group in groups if group]
    if len(groups) == 1 and (len(groups[0]) == 1 or all(map(SHARD.fullmatch, groups[0]))):
        return groups[0]
    for group in groups:
        if matching(f"**.{IMAGE}", group):
            return group
        fitting = contents.fitting(role, spec, group, readable=role == "questions")
        if fitting:
            return fitting
    # None can be read, so reading one gives the cause.
    broken = (contents.fitting(role, spec, group) for group in groups)
    found = next(filter(None, broken), [])
    if not found and role == "questions" and groups and len(groups[0]) > 1:
        raise BadInput(
            f"no table in {spec.source_of(role)} has columns for the query and the document",
            "Name the columns so, or give --column query=NAME --column document=NAME.",
            describe_found(groups[0]),
        )
    return found or next(iter(groups), [])


def _imagefolder(spec: TaskSpec, paths: Sequence[str], card: Callable[[], str]) -> list[str]:
    """Return one split's documents, if the questions are in an imagefolder's SPLIT/metadata."""
    if spec.sources or spec.files or not matching(SPLIT_METADATA, paths):
        return []
    questions = files_for("questions", spec, paths, card)
    if not matching(SPLIT_METADATA, questions):
        return []
    split = f"{posixpath.dirname(questions[0])}/"
    return [path for path in matching(f"**.{DOCUMENT}", paths) if path.startswith(split)]


def _require_one_split(spec: TaskSpec, paths: list[str]) -> list[str]:
    """Return the paths, or raise BadInput if some are named for a training or validation split.

    Such files are accepted only in a user's folder that has just that one split.
    """
    matches = [OTHER_SPLIT.search(path) for path in paths]
    splits = {match[2] if match else None for match in matches}
    if splits <= {None} or (len(splits) == 1 and spec.source.folder):
        return paths
    raise BadInput(
        f"{spec.source} has no files for the split {spec.split!r}, only for others",
        "Name the split or the files in a benchmark.toml.",
        describe_found(paths),
    )


def _require_all_shards(what: str, paths: Sequence[str]) -> None:
    """Raise BadInput if a role's files lack a shard, which would shrink the pool."""
    shards: dict[tuple[str, int], int] = defaultdict(int)
    for match in filter(None, map(SHARD.fullmatch, paths)):
        shards[match[1], int(match[3])] += 1
    for (stem, expected), present in shards.items():
        if present != expected:
            problem = f"{what} files {stem}-* are {present} of {expected} shards"
            raise BadInput(
                problem,
                "Add the missing shards, or remove those of another copy.",
                describe_found(paths),
            )


def _require_one_table(what: str, role: str, paths: Sequence[str]) -> None:
    """Raise BadInput if a role's files may hold a table twice, which would double the pool."""
    if _is_ambiguous(role, paths):
        advice = "Keep one of them, or name the right one in a benchmark.toml."
        raise BadInput(f"{what} could be in any of several files", advice, _tables(paths))


def _is_ambiguous(role: str, paths: Sequence[str]) -> bool:
    tables = _tables(paths) if role != "documents" else []
    extensions = {path.rpartition(".")[2].lower() for path in tables}
    needs_one_file = role in ("questions", "truth") and not any(map(SHARD.fullmatch, paths))
    return len(extensions) > 1 or (needs_one_file and len(tables) > 1)


def _tables(paths: Sequence[str]) -> list[str]:
    return matching(f"**.{TABLE}", paths) + matching(f"**.{WORKBOOK}", paths)
