"""The manual's links lead somewhere, and the README leads to every page."""

import re
import runpy
from functools import cache

from support import builders

README = builders.ROOT / "README.md"
PAGES = sorted((builders.ROOT / "docs").rglob("*.md"))
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


@cache
def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """Yield the file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_and_anchor_resolves():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in (README, *PAGES)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES} <= {file for file, _ in links(README)}


def test_the_reference_of_commands_is_their_help():
    script = runpy.run_path(str(builders.ROOT / "scripts/make_cli_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()
