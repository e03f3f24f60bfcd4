"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
import re
from collections import Counter

from support import builders

PACKAGE = builders.ROOT / "vdrfreeze"
SOURCES = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}
NODES = [node for source in SOURCES.values() for node in ast.walk(ast.parse(source))]


def test_no_function_is_handed_several_services():
    def services(function):
        types = (ast.unparse(one.annotation) for one in function.args.args if one.annotation)
        return sum(bool(re.match("'?(Store|Workspace|Fetcher|Reporter)\\b", t)) for t in types)

    assert [n.name for n in NODES if isinstance(n, ast.FunctionDef) and services(n) > 1] == []


def test_only_systems_formats_and_the_checkers_ask_what_kind_a_system_is():
    asking = re.compile(r"\.traits\.(?!model)|(system|record)\.kind (==|!=|in|not)|SYSTEM_KINDS")
    folders = {path.parts[0] for path, source in SOURCES.items() if asking.search(source)}
    assert folders == {"systems", "formats", "verifier", "reproduce"}


def test_no_two_public_classes_have_one_name():
    names = Counter(n.name for n in NODES if isinstance(n, ast.ClassDef) and n.name[0] != "_")
    assert [name for name, count in names.items() if count > 1] == []
