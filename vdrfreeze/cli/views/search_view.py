"""Shows the pages that `search` found."""

from vdrfreeze.cli import terminal
from vdrfreeze.cli.views import data_view
from vdrfreeze.progress import counted
from vdrfreeze.workflows.search.hits import Found

INDENT = 5


def show(found: Found) -> None:
    """Print each hit's rank, page and score, with its snippet below."""
    searched = f"{counted(found.pages, 'page')} of {found.task}"
    terminal.show((f"{searched}, by {found.system} with the index {found.index}", "dim"))
    for rank, hit in enumerate(found.hits, 1):
        terminal.show()
        score = (f"  {hit.score:,.4f}", "dim")
        terminal.show(f"{rank:>3}. ", terminal.Verbatim(hit.page, "bold"), score, hang=INDENT)
        if hit.snippet:
            terminal.show(" " * INDENT, hit.snippet, hang=INDENT)
    if not found.hits:
        terminal.show("No page matches the query.")
    if found.findings or found.picture:
        terminal.show()
    data_view.show_findings([(found.task, found.findings)], examples=0)
    if found.picture:
        terminal.show_path("Picture", found.picture)
