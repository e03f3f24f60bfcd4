"""What every command shares: its flags' groups, its workspace, and JSON in place of its view."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce, update_wrapper
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import click

if TYPE_CHECKING:
    from vdrfreeze.workspace.workspace import Workspace

READING = ("columns", "facets", "languages", "first_page", "judge_by")
Flag = Callable[[Callable[..., Any]], Callable[..., Any]]


VERBOSE = click.option(
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, given: context.meta.update(verbose=given),
    help="Also print routine detail.",
)


class Sectioned(click.Command):
    """A command whose help groups its flags. `sections` has their names under each title."""

    def __init__(self, *arguments: Any, sections: dict[str, str], **others: Any) -> None:
        super().__init__(*arguments, **others)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (one for one in self.get_params(ctx) if isinstance(one, click.Option))
        rows = {max(one.opts, key=len): one.get_help_record(ctx) for one in options}
        grouped = {
            title: [rows.pop(f"--{name}") for name in names.split()]
            for title, names in self._sections.items()
        }
        for title, own in (grouped | {"Other": list(rows.values())}).items():
            with formatter.section(title):
                formatter.write_dl(list(filter(None, own)))


class Printout(NamedTuple):
    """What a command found: its JSON document, and what shows that in a terminal."""

    document: object
    show: Callable[[], None]
    exit_code: int = 0


class Services(NamedTuple):
    """The flags from which a workspace is made."""

    device: str = "cpu"
    kernel: str = "auto"
    threads: int | None = None
    python: str | None = None
    trust_remote_code: bool = False
    offline: bool = False
    locked: bool = False
    hosts: tuple[str, ...] = ()
    sends_sensitive: bool = False
    is_dry: bool = False
    ray: str | None = None

    def open(self, is_read_only: bool = False) -> "Workspace":
        """Return a workspace on this machine."""
        from vdrfreeze.cli.progress import TerminalReporter
        from vdrfreeze.workspace.machine import Machine
        from vdrfreeze.workspace.workspace import Permissions, Workspace

        machine = Machine(TerminalReporter(), self.threads, self.device, self.kernel, sys.argv[1:])
        permissions = Permissions(
            **{k: v for k, v in self._asdict().items() if k in Permissions._fields}
        )
        return Workspace(machine, permissions, is_read_only, self.is_dry)

    @contextmanager
    def with_cluster(self) -> Iterator["Workspace"]:
        """Give a workspace that runs its stages on the cluster of --ray, if there is one."""
        ws = self._replace(device="cpu").open() if self.ray else self.open()
        with ExitStack() as stack:
            if self.ray and not self.is_dry:
                from vdrfreeze.workspace.cluster import connect

                ws.cluster = stack.enter_context(
                    connect.connected(ws.machine, self.ray, self.device)
                )
            yield ws


def command(*flags: Flag) -> Callable[[Callable[..., Printout]], Any]:
    """Give a function these flags with --json and --verbose, and print what it returns.

    It is given its other flags, and `ws`, or `services` to open one later, if it asks for them.
    """

    def decorate(function: Callable[..., Printout]) -> Any:
        wanted = inspect.signature(function).parameters

        def run(as_json: bool, **given: Any) -> int:
            services = Services(**{key: given.pop(key) for key in Services._fields if key in given})
            if "columns" in given:
                from vdrfreeze.formats.benchmark import Bench

                given["benches"] = Bench.several(given["benches"], *map(given.pop, READING))
            if "services" in wanted:
                given["services"] = services
            with ExitStack() as stack:
                if "ws" in wanted:
                    given["ws"] = stack.enter_context(services.with_cluster())
                output = function(**given)
            if as_json:
                from vdrfreeze.cli import terminal

                terminal.show_json(output.document)
            else:
                output.show()
            return output.exit_code

        json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
        decorated = update_wrapper(run, function)
        return reduce(
            lambda inner, flag: flag(inner), (json, VERBOSE, *reversed(flags)), cast(Any, decorated)
        )

    return decorate
