"""Works out which layout a folder has, and which of a source's files play each role in it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import Layout, TaskSpec
from vdrfreeze.pages.images import SUFFIXES

ROLES: dict[Layout, tuple[str, ...]] = {
    "documents": ("questions", "documents"),
    "paired": ("rows",),
    "beir": ("corpus", "queries", "qrels", "images"),
    "counting": ("labels",),
    "parsing": ("truth",),
}

# Globs of file extensions, in the syntax of `matching`.
TABLE = "{parquet,csv,tsv,json,jsonl,txt}{,.gz}"
WORKBOOK = "{xlsx,xlsm,ods}"  # tried after TABLE, since a CSV file beside one is its export
IMAGE = "{" + ",".join(suffix[1:] for suffix in SUFFIXES) + "}"
DOCUMENT = "{pdf,zip," + IMAGE[1:]
SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(?:-\w+)?\.parquet")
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
        f"{{data/,}}<config>/<split>{{-*,/*,}}.{TABLE}",
        f"{{data/,}}<config>.{TABLE}",
        "{data/,}<config>-*.parquet",
        f"{{data/,}}<config>{{/<split>,}}.{WORKBOOK}",
    ],
}
# For a folder that names no split. These never take another split's files beside the wanted one.
LAST_RESORTS = {
    "questions": ["*.{csv,tsv,json,jsonl}{,.gz}", f"*.{WORKBOOK}"],
    "rows": ["<config>/*.parquet", "{data/,}*.parquet"],
    "table": [
        f"<config>/*.{TABLE}",
        f"<config>/**.{IMAGE}",
        "<config>.{trec,qrels}{,.gz}",
        "<config>{,.gz}",
        f"<config>.*.{TABLE}",  # such as MS MARCO's qrels.dev.small.tsv
    ],
}

MAX_PATHS_SHOWN = 12
FOLDER_ADVICE = (
    "A benchmark folder holds PDFs or images and a questions.csv with the columns query, "
    "document and pages; or corpus, queries and qrels; or Parquet rows of query, image and "
    "image_filename. docs/own-benchmarks.md has examples."
)


def recognise(folder: str, paths: Sequence[str]) -> Layout:
    """Return the layout of a folder, from its files' paths alone. Raises BadInput if none fits."""
    if not paths:
        raise BadInput(f"{folder} is empty", FOLDER_ADVICE)
    if matching("{data/,}{*-,}qrels{,.*,-*,/**}", paths):
        return "beir"
    if not matching(PATTERNS["questions"][0], paths):
        if _first_match(PATTERNS["labels"], paths):
            return "counting"
        if _first_match(PATTERNS["truth"], paths):
            return "parsing"
    if _first_match(PATTERNS["questions"][:3], paths):
        return "documents"
    has_documents = matching(f"**.{DOCUMENT}", paths)
    if matching("**.parquet", paths):
        return "documents" if has_documents and matching("documents/**", paths) else "paired"
    if has_documents:
        return "documents"
    raise BadInput(f"{folder} holds no benchmark", FOLDER_ADVICE, _describe_found(paths))


def files_for(
    role: str, spec: TaskSpec, paths: Sequence[str], card: Callable[[], str]
) -> list[str]:
    """Return those of a source's `paths` that play a role in a task.

    The first of these that matches anything decides: the spec's own patterns, the repository's
    data set card, the usual names, and names with no split. `card` gives the text of README.md, and
    is called only if needed. Raises BadInput if the files are missing, incomplete or ambiguous;
    only the role "images" may have none, and only if the spec does not mention it.
    """
    if role == "images" and role not in spec.configs and role not in spec.files:
        return _first_match(["images{,-*,/*}.parquet", f"**.{IMAGE}"], paths)
    config = spec.configs.get(role, "default" if role == "rows" else role)
    kind = role if role in PATTERNS else "table"

    def fill_in(patterns: Sequence[str]) -> list[str]:
        return [
            pattern.replace("<config>", config).replace("<split>", spec.split)
            for pattern in patterns
        ]

    def named_by_card() -> list[str]:
        if "README.md" not in paths or not matching("**.parquet", paths) or role == "documents":
            return []
        patterns = _card_patterns(card(), config, spec.split)
        return sorted({path for pattern in patterns for path in matching(pattern, paths)})

    explicit = spec.files.get(role, [])
    usual = fill_in(PATTERNS[kind])
    last_resorts = fill_in(LAST_RESORTS.get(kind, []))
    if role == "corpus":
        last_resorts.append(f"collection.{TABLE}")  # MS MARCO's name
    if role == "rows" and config != "default":  # another language's rows must not stand in
        usual = usual[:1]
        last_resorts = last_resorts[:1]
    found = (
        _first_match(explicit, paths)
        or named_by_card()
        or _first_match(usual, paths)
        or _require_one_split(spec, _first_match(last_resorts, paths))
    )
    source = spec.source_of(role)
    if not found:
        tried = [*explicit, *usual, *last_resorts]
        workbooks = matching("*.{xls,xlsb,numbers}", paths)
        raise BadInput(
            f"{source} has no {role} file for {spec.name}",
            f"Save {workbooks[0]} as .xlsx or as CSV UTF-8." if workbooks else FOLDER_ADVICE,
            [f"expected {' or '.join(tried)}", *_describe_found(paths)],
        )
    _require_complete(f"{source}: the {role}", role, found)
    return found


def matching(pattern: str, paths: Sequence[str]) -> list[str]:
    """Return the paths that match a glob in any letter case, in their given order.

    `*` and `?` stay within a folder, `**` does not, `{a,b}` is either, and `[0-9]` is a class.
    """
    translations = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(token: str) -> str:
        if token.startswith("{") and len(token) > 1:
            return f"(?:{'|'.join(map(to_regex, token[1:-1].split(',')))})"
        if token.startswith("[") and len(token) > 1:
            return token
        return translations.get(token, re.escape(token))

    def to_regex(text: str) -> str:
        tokens = re.findall(r"\{[^{}]*\}|\[(?:0-9|a-z|\w)+\]|\*\*/?|.", text, re.DOTALL)
        return "".join(map(translate, tokens))

    regex = re.compile(to_regex(pattern), re.IGNORECASE | re.DOTALL)
    return [path for path in paths if regex.fullmatch(path)]


def _first_match(patterns: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Return the paths that match the first pattern that matches any."""
    for pattern in patterns:
        if found := matching(pattern, paths):
            return found
    return []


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
        _describe_found(paths),
    )


def _require_complete(what: str, role: str, paths: Sequence[str]) -> None:
    """Raise BadInput if a role's files lack a shard, or hold a table more than once.

    A missing shard would shrink the pool, and two copies of a table would double it.
    """
    shards: dict[tuple[str, int], int] = defaultdict(int)
    for match in filter(None, map(SHARD.fullmatch, paths)):
        shards[match[1], int(match[3])] += 1
    for (stem, expected), present in shards.items():
        if present != expected:
            problem = f"{what} files {stem}-* are {present} of {expected} shards"
            raise BadInput(
                problem,
                "Add the missing shards, or remove those of another copy.",
                _describe_found(paths),
            )
    tables = (
        matching(f"**.{TABLE}", paths) + matching(f"**.{WORKBOOK}", paths)
        if role != "documents"
        else []
    )
    extensions = {path.rpartition(".")[2].lower() for path in tables}
    needs_one_file = role in ("questions", "truth") and not shards
    if len(extensions) > 1 or (needs_one_file and len(tables) > 1):
        advice = "Keep one of them, or name the right one in a benchmark.toml."
        raise BadInput(f"{what} could be in any of several files", advice, tables)


def _card_patterns(card: str, config: str, split: str) -> Iterator[str]:
    """Yield the globs that a data set card's YAML header gives for a config and a split.

    A card that does not have the expected form names no further files, and is not an error.
    """
    import yaml

    header = re.match(r"\s*---\r?\n(.*?)\r?\n---", card, re.DOTALL)
    if header is None:
        return
    try:
        for entry in yaml.safe_load(header[1])["configs"]:
            if entry["config_name"] != config:
                continue
            prefix = f"{entry['data_dir']}/" if entry.get("data_dir") else ""
            for item in _as_list(entry["data_files"]):
                named = item if isinstance(item, dict) else {"split": "train", "path": item}
                if named["split"] == split:
                    yield from (prefix + path for path in _as_list(named["path"]))
    except (yaml.YAMLError, KeyError, TypeError, RecursionError):
        return


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _describe_found(paths: Sequence[str]) -> list[str]:
    """Return an error's evidence: one line that names the first few paths."""
    line = f"found {', '.join(paths[:MAX_PATHS_SHOWN]) or 'nothing'}"
    if len(paths) > MAX_PATHS_SHOWN:
        line += f" and {len(paths) - MAX_PATHS_SHOWN:,} more"
    return [line]
