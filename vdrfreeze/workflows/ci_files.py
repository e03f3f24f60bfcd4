"""Writes verdicts for a CI system: Markdown for a pull request, and JUnit XML for a test report."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from vdrfreeze import text
from vdrfreeze.errors import MAX_EVIDENCE, BadInput
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.outputs import file, marks
from vdrfreeze.report import document
from vdrfreeze.report.document import Block, Heading, Paragraph, Table

MAX_PROBLEMS_IN_A_CELL = 5
TITLE = "vdrfreeze verify"
JUNIT = "JUnit report"
# GitHub's file for a step's summary has no suffix, and is named step_summary_ID.
MARKDOWN_NAME = re.compile(r".*\.(md|markdown)|[^.]*summary[^.]*", re.IGNORECASE)


class CiFiles:
    """The files of --summary and --junit. Make it before the work, since it may refuse them.

    They are written in place, and not by renaming: CI may give a file that it holds open.
    """

    def __init__(self, summary: Path | None, junit: Path | None, force: bool) -> None:
        if (
            summary
            and junit
            and summary.resolve() == junit.resolve()
            and not summary.is_char_device()
        ):
            raise BadInput(f"--summary and --junit both name {junit}", "Give each its own file.")
        if summary:
            file.require_free(summary, "summary", _is_markdown, force)
        if junit:
            file.require_free(junit, JUNIT, lambda p: marks.is_unchanged(p, JUNIT, "xml"), force)
        self._summary = summary
        self._junit = junit

    def write(self, verdicts: Sequence[Verdict]) -> None:
        """Append the summary, as CI expects of each step, and replace the JUnit report."""
        if path := self._summary:
            path.parent.mkdir(parents=True, exist_ok=True)
            is_appended = path.is_file() and path.stat().st_size and _is_markdown(path)
            with path.open("ab" if is_appended else "wb") as out:
                out.write((b"\n\n" if is_appended else b"") + summary(verdicts))
        if path := self._junit:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(marks.add(junit(verdicts), JUNIT, "xml"))


def summary(verdicts: Sequence[Verdict]) -> bytes:
    """Return Markdown with each result's claims, and a row for each level and rule."""
    blocks = [block for verdict in verdicts for block in _summary_blocks(verdict)]
    return document.as_markdown(TITLE, blocks).encode()


def junit(verdicts: Sequence[Verdict]) -> bytes:
    """Return JUnit XML with a suite for each result, and a case for each level and rule.

    A level that was not asked for is skipped. One that could not be checked is an error.
    """
    root = ElementTree.Element("testsuites", name=TITLE)
    for verdict in verdicts:
        path = _xml_text(verdict.path)
        suite = ElementTree.SubElement(root, "testsuite", name=path)
        for group, check in _checks(verdict):
            name = _xml_text(check.name)
            case = ElementTree.SubElement(suite, "testcase", classname=f"{path}.{group}", name=name)
            if check.status != "passed":
                tag = "failure" if check.status == "failed" else "error"
                lines = list(map(_xml_text, check.problems[:MAX_EVIDENCE] or [check.status]))
                outcome = ElementTree.SubElement(case, tag if check.problems else "skipped")
                outcome.set("message", lines[0])
                outcome.text = "\n".join(lines)
    for element in (root, *root):
        counted = {
            "tests": "testcase",
            "failures": "failure",
            "errors": "error",
            "skipped": "skipped",
        }
        for attribute, tag in counted.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return xml + b"\n"


def _is_markdown(path: Path) -> bool:
    """Say whether a file is Markdown by its name, or starts with a summary of ours."""
    if MARKDOWN_NAME.fullmatch(path.name) or str(path) == os.environ.get("GITHUB_STEP_SUMMARY"):
        return True
    heading = f"# {TITLE}".encode()
    with path.open("rb") as existing:
        return existing.read(len(heading)) == heading


def _checks(verdict: Verdict) -> Iterator[tuple[str, Check]]:
    yield from (("depth", level) for level in verdict.levels if level.name != "policy")
    yield from (("policy", rule) for rule in verdict.rules)


def _summary_blocks(verdict: Verdict) -> Iterator[Block]:
    outcome = "failed" if verdict.failed else "passed" if verdict.ok else "could not be checked"
    yield Heading(f"{verdict.path}: {outcome}")
    if verdict.claims:
        yield Table(["claimed", ""], [[claim.label, claim.text] for claim in verdict.claims])
    rows = []
    for group, check in _checks(verdict):
        status = check.status.upper() if check.problems else check.status
        details = "; ".join(check.problems[:MAX_PROBLEMS_IN_A_CELL]) or check.detail
        rows.append([f"{group}: {check.name}", status, details])
    yield Table(["check", "state", ""], rows)
    notes = {
        "The deeper levels checked only": verdict.only_tasks,
        "Stated by the signer, and not checked": verdict.stated,
        "Files that are not signed": verdict.extra_files,
        "Warnings": verdict.warnings,
        "Signed by": verdict.signers,
        "Result id": verdict.result_id and [verdict.result_id],
    }
    yield from (
        Paragraph(f"{label}: {'; '.join(items)}") for label, items in notes.items() if items
    )


def _xml_text(words: str) -> str:
    """Spell out the characters that XML cannot hold."""
    return text.visible(words).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
