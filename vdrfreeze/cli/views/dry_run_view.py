"""Shows what a dry run found: the downloads, each system's work, and the disk that it needs."""

from functools import partial

from vdrfreeze.cli import terminal
from vdrfreeze.cli.command import Printout
from vdrfreeze.errors import Unavailable
from vdrfreeze.pipeline.forecast import Forecast
from vdrfreeze.progress import counted, in_bytes
from vdrfreeze.workflows.dry_run import DryRun


def output(found: DryRun) -> Printout:
    """Return what a dry run prints. Its exit code says whether the run would fit."""
    return Printout(found, partial(_show, found), 0 if found.fits else Unavailable.exit_code)


def _show(found: DryRun) -> None:
    downloads = [
        f"{one.source}: {counted(one.files, 'file')}, {in_bytes(one.bytes)}"
        for one in found.downloads
    ]
    terminal.show_list("Download", downloads or ["nothing"])
    terminal.show_list("Encode", (f"{one.name}: {_work(one.forecast)}" for one in found.systems))
    if found.uncounted_tasks:
        tasks = counted(len(found.uncounted_tasks), "task")
        terminal.show_field("", f"and {tasks} whose size is not known before the download")
    is_whole = not found.uncounted_tasks and all(one.forecast for one in found.systems)
    needed = f"{'about' if is_whole else 'more than'} {in_bytes(found.disk_bytes)}"
    fits = ("", "") if found.fits else (": it does not fit", "bold red")
    terminal.show_field("Disk", f"{needed}, with {in_bytes(found.free_bytes)} free", fits)
    terminal.show(("This was a dry run: nothing was stored or signed.", "dim"))


def _work(forecast: Forecast | None) -> str:
    if forecast is None:
        return "not known before its model is downloaded"
    amounts = {"page": forecast.pages, "query": forecast.queries, "pair": forecast.pairs}
    work = ", ".join(counted(amount, noun) for noun, amount in amounts.items() if amount)
    if forecast.vector_bytes:
        work += f", about {in_bytes(forecast.vector_bytes)} of vectors"
    return f"up to {work}" if work else "nothing"
