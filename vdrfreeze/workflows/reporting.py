"""`report` and `export`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from vdrfreeze import files, limits
from vdrfreeze.attest import keys
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import manifest
from vdrfreeze.report import document, exports, sections
from vdrfreeze.workflows import reading, signed, verification
from vdrfreeze.workflows.audit import Means
from vdrfreeze.workflows.verification import Verdict

FORMATS: dict[str, Callable[[Path], Iterable[exports.File]]] = {
    "trec": lambda path: exports.trec(reading.Result(path).scored()),
    "mteb": lambda path: exports.mteb(reading.Result(path).claims),
    "csv": lambda path: exports.as_csv(reading.Result(path).scored()),
    "parquet": lambda path: exports.parquet(reading.Result(path).scored()),
    "sigstore": lambda path: exports.sigstore(
        files.read(signed.read(path, None).folder / manifest.FILE_NAME, limits.MANIFEST_BYTES)
    ),
}


def report(
    paths: Sequence[Path],
    out: Path,
    trusted: Sequence[keys.PublicKey],
    depth: str,
    means: Means,
    content: bool,
) -> list[Verdict]:
    """Write HTML, or Markdown if the name ends in .md. Returns each result's verification."""
    files.refuse_folder(out, "a report", "report.html")
    subjects, verdicts = [], []
    for result in map(reading.Result, paths):
        verdicts.append(verdict := verification.verify(result.signed.folder, trusted, depth, means))
        texts = {
            (task.name, query.id): query.text
            for task in (result.claims.tasks if content else ())
            for view in reading.views(means.open_workspace(), task, means.copies).values()
            for query in view.queries
        }
        label = f"{result.claims.system.name} ({result.claims.result_id[7:15]})"
        levels = [level.as_check() for level in verdict.levels]
        subjects.append(
            sections.Subject(
                label, result.claims, levels, verdict.signers, [*result.scored()], texts
            )
        )

    blocks: list[document.Block] = [*map(sections.state, subjects), *sections.trade_offs(subjects)]
    blocks += [
        block for subject in subjects for block in sections.of_result(subject, means.seed or 0)
    ]
    families = {task.spec.name.partition("/")[0]: 0 for s in subjects for task in s.claims.tasks}
    spell = document.as_markdown if out.suffix.lower() == ".md" else document.as_html
    files.write(out, spell(f"Retrieval on {', '.join(families)}", blocks).encode())
    return verdicts


def write(made: Iterable[exports.File], out: Path) -> list[str]:
    signed.require_folder(out)
    written: dict[str, str] = {}
    for name, data in made:
        if name.casefold() in written:
            raise BadInput(f"two files would both be {out / name}", "Give the tasks plainer names.")
        files.write(out / name, data)
        written[name.casefold()] = str(out / name)
    return list(written.values())
