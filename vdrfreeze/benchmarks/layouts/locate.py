"""Which of a source's files play which role, and which layout a folder has."""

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

TABLE = "{parquet,csv,tsv,json,jsonl,txt}"
IMAGE = "{" + ",".join(suffix[1:] for suffix in SUFFIXES) + "}"
DOCUMENT = "{pdf,zip," + IMAGE[1:]
SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(?:-\w+)?\.parquet")
OTHER_SPLIT = re.compile(r"(^|/)(train|dev|val|validation)([-._/]|$)", re.IGNORECASE)

# Each pattern is tried in turn, and the first that matches anything decides.
PATTERNS = {
    "questions": [
        f"{{questions,question}}.{TABLE}",
        "{samples,rag_dataset,vidoseek,slidevqa_refined}.json",
        "data/samples.json",
        "data/<split>-*.parquet",
        f"queries.{TABLE}",
    ],
    "documents": ["documents/**", "data/documents/**", f"**.{DOCUMENT}"],
    "rows": ["<config>/<split>{-*,/*,}.parquet", "{data/,}<split>{-*,/*,}.parquet"],
    "labels": ["**_label.json"],
    "truth": ["**/OmniDocBench.json", "OmniDocBench*.json"],
    "table": [
        f"{{data/,}}<config>/<split>{{-*,/*,}}.{TABLE}",
        f"{{data/,}}<config>.{TABLE}",
        "{data/,}<config>-*.parquet",
    ],
}
# For a folder that names no split. These never take another split's files beside the wanted one.
LAST_RESORTS = {
    "questions": ["*.{csv,tsv,json,jsonl}"],
    "rows": ["<config>/*.parquet", "{data/,}*.parquet"],
    "table": [f"<config>/*.{TABLE}", f"<config>/**.{IMAGE}", "<config>.{trec,qrels}", "<config>"],
}

FOLDER_ADVICE = (
    "A benchmark folder holds PDFs or images and a questions.csv with the columns query, "
    "document and pages; or corpus, queries and qrels; or Parquet rows of query, image and "
    "image_filename. docs/own-benchmarks.md has examples."
)


def recognise(folder: str, paths: Sequence[str]) -> Layout:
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
    raise BadInput(f"{folder} holds no benchmark", FOLDER_ADVICE, _found(paths))


def files_for(
    role: str, spec: TaskSpec, paths: Sequence[str], card: Callable[[], str]
) -> list[str]:
    """Pick a role's files: by the spec's patterns, the repository's card, or usual names.

    `card` gives the text of the repository's README.md.
    """
    config = spec.configs.get(role, "default" if role == "rows" else role)
    kind = role if role in PATTERNS else "table"

    def filled(patterns: Sequence[str]) -> list[str]:
        return [p.replace("<config>", config).replace("<split>", spec.split) for p in patterns]

    def in_card() -> list[str]:
        if "README.md" not in paths or not matching("**.parquet", paths) or role == "documents":
            return []
        named = [
            path for p in _card_patterns(card(), config, spec.split) for path in matching(p, paths)
        ]
        return sorted(set(named))

    if role == "images" and role not in spec.configs and role not in spec.files:
        return _first_match(["images{,-*,/*}.parquet", f"**.{IMAGE}"], paths)
    usual = filled(PATTERNS[kind])
    last = filled(LAST_RESORTS.get(kind, []))
    if role == "rows" and config != "default":  # another language's rows must not stand in
        usual, last = usual[:1], last[:1]
    found = (
        _first_match(spec.files.get(role, []), paths)
        or in_card()
        or _first_match(usual, paths)
        or _one_split(spec, _first_match(last, paths))
    )
    where = spec.source_of(role)
    if not found:
        tried = [*spec.files.get(role, []), *usual, *last]
        sheets = matching("*.{xlsx,xls,ods,numbers}", paths)
        raise BadInput(
            f"{where} has no {role} file for {spec.name}",
            f"Save {sheets[0]} as CSV UTF-8." if sheets else FOLDER_ADVICE,
            [f"expected {' or '.join(tried)}", *_found(paths)],
        )
    _require_whole(f"{where}: the {role}", role, found)
    return found


def matching(pattern: str, paths: Sequence[str]) -> list[str]:
    """Glob, in any letter case: `*` stays within a folder, `**` does not, `{a,b}` is either."""
    translations = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(token: str) -> str:
        if token.startswith("{") and len(token) > 1:
            return f"(?:{'|'.join(map(to_regex, token[1:-1].split(',')))})"
        is_class = token.startswith("[") and len(token) > 1
        return token if is_class else translations.get(token, re.escape(token))

    def to_regex(text: str) -> str:
        tokens = re.findall(r"\{[^{}]*\}|\[(?:0-9|a-z|\w)+\]|\*\*/?|.", text, re.DOTALL)
        return "".join(map(translate, tokens))

    regex = re.compile(to_regex(pattern), re.IGNORECASE | re.DOTALL)
    return [path for path in paths if regex.fullmatch(path)]


def _first_match(patterns: Sequence[str], paths: Sequence[str]) -> list[str]:
    return next((found for pattern in patterns if (found := matching(pattern, paths))), [])


def _one_split(spec: TaskSpec, paths: list[str]) -> list[str]:
    """Accept files named for another split only in a user's folder that has just that one."""
    splits = {match[2] if (match := OTHER_SPLIT.search(path)) else None for path in paths}
    if splits <= {None} or (len(splits) == 1 and spec.source.folder):
        return paths
    raise BadInput(
        f"{spec.source} has no files for the split {spec.split!r}, only for others",
        "Name the split or the files in a benchmark.toml.",
        _found(paths),
    )


def _require_whole(what: str, role: str, paths: Sequence[str]) -> None:
    """A missing shard would shrink the pool, and two copies of a table would double it."""
    shards: dict[tuple[str, int], int] = defaultdict(int)
    for match in filter(None, map(SHARD.fullmatch, paths)):
        shards[match[1], int(match[3])] += 1
    for (stem, expected), present in shards.items():
        if present != expected:
            problem = f"{what} files {stem}-* are {present} of {expected} shards"
            raise BadInput(problem, "Complete the copy.", _found(paths))
    tables = matching(f"**.{TABLE}", paths) if role != "documents" else []
    kinds = {path.rpartition(".")[2].lower() for path in tables}
    if len(kinds) > 1 or (role in ("questions", "truth") and len(tables) > 1 and not shards):
        advice = "Keep one of them, or name the right one in a benchmark.toml."
        raise BadInput(f"{what} could be in any of several files", advice, tables)


def _card_patterns(card: str, config: str, split: str) -> Iterator[str]:
    """Read the `configs` in a card's YAML header. A card that does not fit names no files."""
    import yaml

    header = re.match(r"\s*---\r?\n(.*?)\r?\n---", card, re.DOTALL)
    try:
        for entry in yaml.safe_load(header[1])["configs"] if header else []:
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


def _found(paths: Sequence[str]) -> list[str]:
    more = f" and {len(paths) - 12:,} more" if len(paths) > 12 else ""
    return [f"found {', '.join(paths[:12]) or 'nothing'}{more}"]
