"""Shows what `eval` found in a folder with no judgments, and how to label it."""

from msgspec.structs import asdict

from vdrfreeze.cli import terminal
from vdrfreeze.cli.views import data_view
from vdrfreeze.progress import counted
from vdrfreeze.report import columns
from vdrfreeze.workflows.survey import Survey

NEXT = (
    "Each has a query, one of its top pages and that page's picture. Set relevance to 1 where the "
    "page answers the query. Then save the sheet as questions.csv, in place of your queries, and "
    "run the same command again."
)


def show(survey: Survey) -> None:
    """Print each index's size and overlap, without the columns that would say nothing."""
    rows = survey.rows
    shown = {"system": [row.system for row in rows], "index": [row.index for row in rows]}
    shown |= columns.cells(list(map(asdict, rows)), with_details=True)
    terminal.show()
    terminal.show_table(list(shown), zip(*shown.values(), strict=True))
    if ">on disk" in shown:
        terminal.show((columns.ON_DISK, "dim"))
    terminal.show()
    terminal.show((survey.note, "bold"))
    terminal.show()
    terminal.show_field("Task", survey.task)
    counts = f"{counted(survey.queries, 'query')}, {counted(survey.pages, 'page')}"
    terminal.show_field("Counts", counts)
    data_view.show_findings([(survey.task, survey.findings)], examples=0)
    terminal.show_path("Sheet", survey.sheet)
    terminal.show_field("Next", f"Label its {counted(survey.pages_to_label, 'row')}. {NEXT}")
