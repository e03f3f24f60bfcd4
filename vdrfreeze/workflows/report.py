"""`report`: one self-contained page that ranks some results, and says how they were verified."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from vdrfreeze.benchmarks import sensitive
from vdrfreeze.choices import DEPTHS
from vdrfreeze.content.renderer import thumbnails
from vdrfreeze.content.text.stage import TextStage
from vdrfreeze.errors import BadInput, CheckFailed, VdrfreezeError
from vdrfreeze.formats.manifest import PREDICATE_TYPE
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.outputs.file import OutputFile
from vdrfreeze.outputs.marks import Syntax
from vdrfreeze.progress import Reporter, counted
from vdrfreeze.report import document, latex
from vdrfreeze.report.leaderboard import tables
from vdrfreeze.report.leaderboard.tables import Standing
from vdrfreeze.report.page import page, provenance, queries
from vdrfreeze.report.page.provenance import Checked
from vdrfreeze.verifier import signed_result, statement
from vdrfreeze.verifier.verification import Verification
from vdrfreeze.verify_options import VerifyOptions
from vdrfreeze.workflows import show, verify
from vdrfreeze.workspace.workspace import Workspace

SYNTAXES: dict[str, Syntax] = {".md": "markdown", ".markdown": "markdown", ".tex": "latex"}
NOT_WRITTEN = (".pdf", ".doc", ".docx", ".odt", ".pptx", ".xlsx", ".csv", ".json", ".png", ".svg")
# A thumbnail's longer side, for at most so many pages. Past the last number, pages have none.
THUMBNAIL_SIDES = {400: 560, 2_000: 280, 10_000: 140}


def report(
    ws: Workspace,
    paths: Sequence[Path],
    out: Path,
    options: VerifyOptions,
    ranking: show.ShowOptions,
    content: bool,
    force: bool,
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
    reporter = ws.reporter
    verification = verify.start(options, lambda: ws)
    by_folder = _verify_each(verification, _retrieval_results(paths), options, reporter)
    verdicts = list(by_folder.values())
    ranking = ranking._replace(keys=options.keys)
    try:
        shown = show.rank_results(
            [*by_folder], ranking, reporter, lambda at: _require_true(by_folder[at])
        )
    except CheckFailed as error:  # no older report may stay, and say that they are verified
        _write_nothing_ranked(output, syntax, error)
        raise
    standings, left_out, _, results = shown
    checked = [Checked(result, by_folder[result.path]) for result in results]
    not_ranked = provenance.left_out_lines(left_out)
    for line in not_ranked:
        reporter.warn(line.text)

    if syntax == "latex":
        lines = [*not_ranked, provenance.verification_line(checked)]
        words = "\n\n".join(latex.escaped(line.text) for line in lines)
        output.write(f"{tables.as_latex(standings)}\n{words}\n".encode())
        return verdicts
    is_html = syntax == "xml"
    tasks = [task for result in results for task in result.manifest.tasks]
    marked = sensitive.among(ws.store, tasks) if content else []
    withheld = {task.spec.name for task in marked}
    contents = {
        place: _content(ws, standing, withheld, options.copies, is_html)
        for place, standing in enumerate(standings)
        if content and not (place and standing.board.group.variant)
    }
    blocks = [*not_ranked, *page.blocks(standings, checked, contents)]
    if is_html:
        output.write(document.as_html(page.title(checked), blocks, sortable=True).encode())
    else:
        output.write(document.as_markdown(page.title(checked), blocks).encode())
    if any(one.texts for one in contents.values()):
        images = sum(len(one.thumbnails) for one in contents.values())
        pictures = f" and pictures of {counted(images, 'page')}" if images else ""
        pictures += " and passages" * any(one.passages for one in contents.values())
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


def _verify_each(
    verification: Verification, folders: Sequence[Path], options: VerifyOptions, reporter: Reporter
) -> dict[Path, Verdict]:
    verdicts = {}
    has_own_progress = options.depth in DEPTHS[2:]
    with reporter.stage("Verifying", 0 if has_own_progress else len(folders), "result") as advance:
        for folder in folders:
            try:
                verdicts[folder] = verification.verify(folder)[0]
            except VdrfreezeError as error:
                raise show.about(folder, error) from error
            advance(1)
    return verdicts


def _require_true(verdict: Verdict) -> None:
    """Raise CheckFailed if a result is false. One that only a stranger signed is not."""
    for level in verdict.levels[1:]:
        if level.status == "failed":
            raise CheckFailed(f"{level.name}: {level.problems[0]}")


def _write_nothing_ranked(output: OutputFile, syntax: Syntax, error: CheckFailed) -> None:
    title = "No result can be ranked"
    lines = provenance.left_out_lines([error])
    if syntax == "latex":
        output.write(latex.escaped(f"{title}. {lines[0].text}").encode())
    else:
        write = document.as_html if syntax == "xml" else document.as_markdown
        output.write(write(title, lines).encode())


def _content(
    ws: Workspace,
    standing: Standing,
    withheld: Collection[str],
    copies: Sequence[Path],
    is_html: bool,
) -> queries.ReportContent:
    """Read a table's queries and pages from the benchmark, since a result holds no content."""
    group = standing.board.group
    listed = queries.to_list(standing) if is_html else []
    uses = Counter(key for query in listed for key in query.pages)
    most = max(THUMBNAIL_SIDES)
    wanted = [key for key, _ in uses.most_common(most)]
    side = next(side for limit, side in THUMBNAIL_SIDES.items() if len(wanted) <= limit)
    notes = [f"Only the {most:,} commonest pages have a thumbnail."] if len(uses) > most else []
    texts: dict[tuple[int, str], str] = {}
    images: dict[queries.PageKey, bytes] = {}
    passages: dict[queries.PageKey, str] = {}
    for place, scored in enumerate(group.tasks):
        if scored.task.spec.name in withheld:
            name = group.task_names[place]
            notes.append(f"{name} is sensitive, so its pages and queries are not shown.")
            continue
        task = scored.read(ws.store, copies)
        texts |= {(place, query.id): query.text for query in task.queries}
        page_ids = {page_id for task_place, page_id in wanted if task_place == place}
        bare = [page for page in task.pages if page.id in page_ids and not page.location]
        for row, text in (
            TextStage(ws, "provided").without_ocr(task._replace(pages=bare)) if bare else ()
        ):
            passages[place, bare[row].id] = text.text
        if page_ids := page_ids - {page.id for page in bare}:
            found = thumbnails(ws, task, page_ids, side)
            images |= {(place, page_id): image for page_id, image in found.items()}
    return queries.ReportContent(listed, texts, images, passages, notes)
