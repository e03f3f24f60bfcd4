"""The fields of the manifests' schemas, and the rows of `fields.toml` that claim them."""

import re
from functools import cache

from msgspec import inspect

from vdrfreeze.formats.answers import Answers
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.verifier import stated

SCHEMAS = {"retrieval": Manifest, "answers": Answers, "leakage": Audit}
field_groups = cache(stated.field_groups)


def expand(pattern):
    """Expand braces as a shell does: "a.{b,c}" gives "a.b" and "a.c"."""
    braces = re.search(r"\{([^{}]*)\}", pattern)
    if not braces:
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [path for one in braces[1].split(",") for path in expand(before + one + after)]


def inner_types(node):
    """Return the types that a union or a container holds. They add nothing to a path."""
    if isinstance(node, inspect.UnionType):
        return node.types
    if isinstance(node, inspect.TupleType):
        return node.item_types
    if isinstance(node, inspect.DictType):
        return [node.value_type]
    if isinstance(node, inspect.CollectionType):
        return [node.item_type]
    return [node.type] if isinstance(node, inspect.Metadata) else []


def records(node):
    """Return the types with named fields that a value of this type can be, or hold."""
    if hasattr(node, "fields"):
        return [node]
    return [record for inner in inner_types(node) for record in records(inner)]


def leaf_paths(schema):
    """Return the dotted path of each field that has no fields of its own."""

    def below(node, path, above):
        fresh = [record for record in records(node) if record.cls not in above]
        if not fresh:
            yield ".".join(path)
        for record in fresh:
            for field in record.fields:
                yield from below(field.type, (*path, field.encode_name), (*above, record.cls))

    return sorted(set(below(inspect.type_info(schema), (), ())))


def claims(group, pattern_path, path):
    """Say whether a row's path stands for a leaf. Only a stated row may name a whole subtree."""
    is_below = path.startswith(f"{pattern_path}.")
    return path == pattern_path or (is_below and not group.checked_by)


def rows_for(kind, path):
    """Return the rows of `fields.toml` that claim a leaf."""
    return [
        group
        for group in field_groups(kind)
        if any(claims(group, one, path) for pattern in group.fields for one in expand(pattern))
    ]
