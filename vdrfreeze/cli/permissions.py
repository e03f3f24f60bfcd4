"""The two flags that let code run which is not ours. Nothing but the command line sets them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from vdrfreeze.pipeline.executor import Executor

Command = TypeVar("Command", bound=Callable[..., Any])


def flags(command: Command) -> Command:
    """Give a command --python and --trust-remote-code. `given` returns their values."""
    python = click.option(
        "--python",
        metavar="PATH",
        expose_value=False,
        callback=_remember,
        help="The interpreter that runs st: and mteb: models. Default: that of vdrfreeze.",
    )
    trust_remote_code = click.option(
        "--trust-remote-code",
        is_flag=True,
        expose_value=False,
        callback=_remember,
        help="Run the code that comes with a model's files.",
    )
    return python(trust_remote_code(command))


def given() -> dict[str, Any]:
    """Return the running command's values of these flags, by the names of `Permissions`."""
    context = click.get_current_context(silent=True)
    return dict(context.meta.get(__name__, {})) if context else {}


def granted(executor: "Executor") -> "Executor":
    """Return the executor, whose machine now has the running command's permissions."""
    from vdrfreeze.pipeline.machine import Permissions

    executor.machine.permissions = Permissions(**given())
    return executor


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    context.meta.setdefault(__name__, {})[option.name] = value
