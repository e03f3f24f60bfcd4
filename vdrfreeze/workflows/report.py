"""`report`: one self-contained page about some results, each with its verification."""

from collections.abc import Sequence
from pathlib import Path

from vdrfreeze import files
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.pipeline import load_result
from vdrfreeze.pipeline.data import reload
from vdrfreeze.progress import Reporter
from vdrfreeze.report import document, sections
from vdrfreeze.store.home import Store
from vdrfreeze.verify_options import VerifyOptions
from vdrfreeze.workflows.verify.verification import Verification

SEED = 0  # of the bootstrap, so that a result always gives the same report


def report(
    paths: Sequence[Path], out: Path, options: VerifyOptions, content: bool, reporter: Reporter
) -> list[Verdict]:
    """Write HTML, or Markdown if the name ends in .md. Returns each result's verification.

    With `content`, the report includes the text of the queries that it lists.
    """
    files.refuse_folder(out, "a report", "report.html")
    verification = Verification(options, reporter)
    subjects = []
    verdicts = []
    for path in paths:
        verdict, signed = verification.verify(path)
        if signed and verdict.passed("metrics"):
            result = load_result.LoadedResult(signed)
        else:
            result = load_result.load(path)
        manifest = result.manifest
        texts = _query_texts(verification.open_store(), manifest, options.copies) if content else {}
        label = f"{manifest.system.name} ({manifest.result_id[7:15]})"
        scored = list(result.scored())
        subjects.append(
            sections.Subject(label, manifest, list(verdict.levels), verdict.signers, scored, texts)
        )
        verdicts.append(verdict)

    blocks: list[document.Block] = [*map(sections.verification_summary, subjects)]
    blocks += sections.trade_offs(subjects)
    for subject in subjects:
        blocks += sections.result_sections(subject, SEED)
    tasks = (task for subject in subjects for task in subject.manifest.tasks)
    families = dict.fromkeys(task.spec.name.partition("/")[0] for task in tasks)
    render = document.as_markdown if out.suffix.lower() == ".md" else document.as_html
    files.write(out, render(f"Retrieval on {', '.join(families)}", blocks).encode())
    return verdicts


def _query_texts(
    store: Store, manifest: Manifest, copies: Sequence[Path]
) -> dict[tuple[str, str], str]:
    """Read each query's text, by task and id, from the benchmark: a result holds no content."""
    return {
        (signed.name, query.id): query.text
        for signed in manifest.tasks
        for task in reload.protocol_tasks(store, signed, copies).values()
        for query in task.queries
    }
