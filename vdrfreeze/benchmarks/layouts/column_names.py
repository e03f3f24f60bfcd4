"""Applies the setting `columns`, which says what a benchmark's files call our columns."""

from vdrfreeze.benchmarks.tables.headers import Columns, Spellings, plain
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import Layout, TaskSpec

# By layout, then by role: each column's name in the setting, with its key in a row's cells.
SETTABLE: dict[Layout, dict[str, dict[str, str]]] = {
    "documents": {
        "questions": {key: key for key in ("query", "document", "pages", "id", "grade", "answer")}
    },
    "paired": {"rows": {key: key for key in ("query", "image", "image_filename", "text")}},
    "beir": {
        "corpus": {"corpus-id": "id", "image": "image", "doc-id": "document", "text": "text"},
        "queries": {"query-id": "id", "query": "query"},
        "qrels": {"query-id": "query-id", "corpus-id": "corpus-id", "grade": "grade"},
    },
}
IN_TWO_TABLES = ("query-id", "corpus-id")


def require_known(spec: TaskSpec) -> None:
    """Raise BadInput if the setting names a column that the task's layout does not have."""
    roles = SETTABLE.get(spec.layout, {})
    known = dict.fromkeys(name for names in roles.values() for name in names)
    qualified = {f"{role}.{name}" for role, names in roles.items() for name in names}
    for name in spec.columns:
        if name not in known and name not in qualified:
            problem = f"the {spec.layout} layout has no column {name}"
            raise BadInput(problem, f"Put one of these before the = sign: {', '.join(known)}.")


def apply(spec: TaskSpec, role: str, columns: Columns) -> Columns:
    """Return a role's columns under the names that the setting gives them.

    Such a column must be there, unless its name is empty, which means that it is not read. A name
    for a column that two tables have is only tried first, unless it is given as ROLE.COLUMN.
    """
    required = dict(columns.required)
    optional = dict(columns.optional)
    settable = SETTABLE.get(spec.layout, {}).get(role, {})
    given = {name: spec.columns.get(f"{role}.{name}", spec.columns.get(name)) for name in settable}
    taken = {plain(theirs) for theirs in given.values() if theirs}
    for name, key in settable.items():
        theirs = given[name]
        group = required if key in required else optional
        if key not in group:
            continue
        if theirs is None:
            group[key] = [usual for usual in group[key] if plain(usual) not in taken]
        elif not theirs:
            optional.pop(key, None)
        elif name in IN_TWO_TABLES and f"{role}.{name}" not in spec.columns:
            group[key] = [theirs, *group[key]]
        elif key == "pages":  # which may be nested, and is missed later
            group[key] = [theirs]
        else:
            optional.pop(key, None)
            required[key] = [theirs]
    return columns._replace(required=required, optional=optional)


def spellings(columns: Columns) -> Spellings:
    """Return the spellings of all columns, required or not."""
    return {**columns.optional, **columns.required}
