"""`fields.toml` says of every field of every manifest what vouches for it."""

import re

import msgspec
import pytest

from support import builders, fields
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.verifier import kinds
from vdrfreeze.verifier.stated import field_groups


def unlisted(kind, schema):
    return [path for path in fields.leaf_paths(schema) if len(fields.rows_for(kind, path)) != 1]


def test_every_kind_of_result_is_walked():
    assert {kind.name for kind in kinds.KINDS.values()} == set(fields.SCHEMAS)


@pytest.mark.parametrize("kind", fields.SCHEMAS)
def test_every_field_has_exactly_one_row(kind):
    advice = "give each of these one row in vdrfreeze/verifier/fields.toml"
    assert unlisted(kind, fields.SCHEMAS[kind]) == [], advice


@pytest.mark.parametrize("kind", fields.SCHEMAS)
def test_every_listed_field_exists(kind):
    paths = fields.leaf_paths(fields.SCHEMAS[kind])
    stale = [
        listed
        for group in field_groups(kind)
        for pattern in group.fields
        for listed in fields.expand(pattern)
        if not any(fields.claims(group, listed, path) for path in paths)
    ]
    assert stale == []


def test_a_new_field_is_noticed_even_inside_a_checked_one():
    class Id(msgspec.Struct):
        more: list[int]

    class Later(Manifest, frozen=True, kw_only=True):
        result_id: dict[str, Id | None]
        novelty: int
        parents: list[int]

    assert unlisted("retrieval", Later) == ["novelty", "result_id.more"]


def test_the_table_in_the_docs_is_the_same():
    def checks(group):
        return ", ".join(f"`{name}`" for name in group.checked_by) or "nothing"

    page = (builders.ROOT / "docs" / "auditing.md").read_text()
    documented = re.findall(rf"^\| (?:{'|'.join(fields.SCHEMAS)}) \|.*", page, re.MULTILINE)
    assert documented == [
        f"| {kind} | {group.words} | {checks(group)} |"
        for kind in fields.SCHEMAS
        for group in field_groups(kind)
    ]
