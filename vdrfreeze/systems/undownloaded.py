"""What stands, in a dry run, for a system that cannot be made before its model is downloaded."""

from collections.abc import Callable, Iterator, Sequence

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.pipeline.data.prepare import EvalOptions
from vdrfreeze.pipeline.forecast import Forecast, Workload
from vdrfreeze.sources.dry_fetcher import NotDownloaded
from vdrfreeze.sources.listing import FileRequest
from vdrfreeze.systems.base import Description, Run, System


class Undownloaded:
    """A `System` that raises the dry run's `error` when it is asked for work."""

    def __init__(self, error: NotDownloaded) -> None:
        self._error = error

    def check(self, options: EvalOptions) -> None:
        pass

    def required_files(self) -> list[FileRequest]:
        return []

    def forecast(self, workload: Workload) -> Forecast:
        raise self._error

    def retrieve(self, tasks: Sequence[ProtocolTask]) -> Iterator[Run]:
        raise self._error

    def describe(self) -> Description:
        raise self._error


def or_undownloaded(build: Callable[[], System]) -> System:
    """Make a system, or its stand-in if a dry run lacks the files."""
    try:
        return build()
    except NotDownloaded as error:
        return Undownloaded(error)
