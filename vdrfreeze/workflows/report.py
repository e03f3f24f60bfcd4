"""`report`: one self-contained page that ranks some results, and says how they were verified."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from vdrfreeze.attest import statement
from vdrfreeze.choices import DEPTHS
from vdrfreeze.errors import BadInput, VdrfreezeError
from vdrfreeze.formats.manifest import PREDICATE_TYPE
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.outputs.file import OutputFile
from vdrfreeze.outputs.marks import Syntax
from vdrfreeze.pipeline import load_result
from vdrfreeze.pipeline.data import reload, sensitive
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.pipeline.render.thumbnails import thumbnails
from vdrfreeze.progress import Reporter, counted
from vdrfreeze.report import document
from vdrfreeze.report.leaderboard import names, tables
from vdrfreeze.report.leaderboard.entries import Result
from vdrfreeze.report.leaderboard.tables import Standing
from vdrfreeze.report.page import page, provenance, queries
from vdrfreeze.report.page.provenance import Checked
from vdrfreeze.store.home import Store
from vdrfreeze.verifier import signed_result
from vdrfreeze.verify_options import VerifyOptions
from vdrfreeze.workflows import show
from vdrfreeze.workflows.verify.verification import Verification

SYNTAXES: dict[str, Syntax] = {".md": "markdown", ".markdown": "markdown", ".tex": "latex"}
NOT_WRITTEN = (".pdf", ".doc", ".docx", ".odt", ".pptx", ".xlsx", ".csv", ".json", ".png", ".svg")
# A thumbnail's longer side, for at most so many pages. Past the last number, pages have none.
THUMBNAIL_SIDES = {400: 560, 2_000: 280, 10_000: 140}


def report(
    paths: Sequence[Path],
    out: Path,
    options: VerifyOptions,
    ranking: show.ShowOptions,
    content: bool,
    force: bool,
    reporter: Reporter,
) -> list[Verdict]:
    """Write HTML, or Markdown or LaTeX if the name ends so. Returns each result's verification.

    With `content`, the report includes queries' texts, and HTML has thumbnails of pages too.
    """
    suffix = out.suffix.lower()
    if suffix in NOT_WRITTEN:
        advice = "Name an .html, .md or .tex file. For a PDF, print the HTML from a browser."
        raise BadInput(f"a report cannot be written as {suffix}", advice)
    syntax = SYNTAXES.get(suffix, "xml")
    output = OutputFile(out, "report", syntax, force)
    verification = Verification(options, reporter)
    folders = _retrieval_results(paths)
    opened = []
    has_own_progress = options.depth in DEPTHS[2:]
    with reporter.stage("Verifying", 0 if has_own_progress else len(folders), "result") as advance:
        for folder in folders:
            try:
                opened.append(_open(verification, folder))
            except VdrfreezeError as error:
                raise show.about(folder, error) from error
            advance(1)
    results = names.named([result for result, _ in opened])
    verdicts = [verdict for _, verdict in opened]
    checked = list(map(Checked, results, verdicts))
    standings = show.standings(results, ranking)

    if syntax == "latex":
        line = tables.latex_text(provenance.verification_line(checked).text)
        output.write(f"{tables.as_latex(standings)}\n{line}\n".encode())
        return verdicts
    is_html = syntax == "xml"
    tasks = [task for result in results for task in result.manifest.tasks]
    marked = sensitive.among(verification.open_store(), tasks) if content else []
    withheld = {task.spec.name for task in marked}
    contents = {
        place: _content(verification.open_store(), standing, withheld, options.copies, is_html)
        for place, standing in enumerate(standings)
        if content and not (place and standing.board.group.variant)
    }
    blocks = list(page.blocks(standings, checked, contents))
    if is_html:
        output.write(document.as_html(page.title(checked), blocks, sortable=True).encode())
    else:
        output.write(document.as_markdown(page.title(checked), blocks).encode())
    if any(one.texts for one in contents.values()):
        images = sum(len(one.thumbnails) for one in contents.values())
        pictures = f" and pictures of {counted(images, 'page')}" if images else ""
        reporter.note(f"{out} holds queries{pictures}: share it as you would the benchmark")
    return verdicts


def _retrieval_results(paths: Sequence[Path]) -> list[Path]:
    """Return the results that are named, and the retrieval results in the folders that are."""
    named = {signed_result.folder_of(path) for path in paths}
    found = [one for one in show.find_results(paths) if one in named or not _is_other_kind(one)]
    if not found:
        raise BadInput("none of these is a retrieval result", "Give one of eval or score --run.")
    return found


def _is_other_kind(folder: Path) -> bool:
    """Say whether a folder holds answers or an audit. A damaged one is left to its verification."""
    try:
        payload = signed_result.read_envelope(folder).payload_bytes()
        return statement.decode(payload).predicate_type != PREDICATE_TYPE
    except VdrfreezeError:
        return False


def _open(verification: Verification, folder: Path) -> Checked:
    """Verify a result. Raises CheckFailed if even its metrics do not follow from its files."""
    verdict, signed = verification.verify(folder)
    if not signed or not verdict.passed("metrics"):
        signed = load_result.load(folder).signed
    is_trusted = verdict.passed("signature") and not verdict.failed
    return Checked(Result(signed, signed.retrieval(), is_trusted), verdict)


def _content(
    store: Store,
    standing: Standing,
    withheld: Collection[str],
    copies: Sequence[Path],
    is_html: bool,
) -> queries.Content:
    """Read a table's queries and pages from the benchmark, since a result holds no content."""
    group = standing.board.group
    listed = queries.to_list(standing) if is_html else []
    uses = Counter(key for query in listed for key in query.pages)
    most = max(THUMBNAIL_SIDES)
    wanted = [key for key, _ in uses.most_common(most)]
    side = next(side for limit, side in THUMBNAIL_SIDES.items() if len(wanted) <= limit)
    notes = [f"Only the {most:,} commonest pages have a thumbnail."] if len(uses) > most else []
    executor = Executor(Machine(store.reporter, None, "cpu"))
    texts: dict[tuple[int, str], str] = {}
    images: dict[queries.PageKey, bytes] = {}
    for place, (signed, _) in enumerate(group.tasks):
        if signed.spec.name in withheld:
            name = group.task_names[place]
            notes.append(f"{name} is sensitive, so its pages and queries are not shown.")
            continue
        task = reload.protocol_tasks(store, signed, copies)[group.protocol]
        texts |= {(place, query.id): query.text for query in task.queries}
        page_ids = {page_id for task_place, page_id in wanted if task_place == place}
        if page_ids:
            found = thumbnails(store, executor, task, page_ids, side)
            images |= {(place, page_id): image for page_id, image in found.items()}
    return queries.Content(listed, texts, images, notes)
