"""The flag --ray, and the executor that it gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from vdrfreeze.cli import options, permissions

if TYPE_CHECKING:
    from vdrfreeze.pipeline.executor import Executor
    from vdrfreeze.store.home import Store

ray = click.option("--ray", metavar="ADDRESS", help="Spread the work over a Ray cluster; or local.")


@contextmanager
def executor(
    store: "Store", address: str | None, threads: int | None, device: str, kernel: str
) -> Iterator["Executor"]:
    """Give an executor that runs the stages on the cluster at `address`, or else here."""
    from vdrfreeze.pipeline.cluster import connect
    from vdrfreeze.pipeline.executor import Executor

    if not address:
        yield permissions.granted(options.executor(threads, device, kernel))
        return
    driver = options.machine(threads, "cpu", kernel)
    with connect.connected(store, driver, address, device, kernel) as cluster:
        yield permissions.granted(Executor(driver, cluster))
