"""`verify`: gives the verifier its keys and policy and, only if asked, the deeper checks."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from vdrfreeze import paths
from vdrfreeze.attest import keys
from vdrfreeze.choices import DEPTHS
from vdrfreeze.errors import Unavailable
from vdrfreeze.progress import Reporter
from vdrfreeze.verifier import kinds, levels
from vdrfreeze.verifier.levels import Verdict
from vdrfreeze.verifier.options import VerifyOptions
from vdrfreeze.verifier.policy import Gate
from vdrfreeze.verifier.signed_result import SignedResult

if TYPE_CHECKING:
    from vdrfreeze.pipeline.executor import Executor
    from vdrfreeze.store.home import Store


class Verification:
    """Verifies results under one set of options. The store is opened only if a level needs it."""

    def __init__(self, options: VerifyOptions, reporter: Reporter) -> None:
        self._options = options
        self._reporter = reporter
        self._gate = Gate(options.policy, options.keys) if options.policy else None
        self._trusted = self._gate.trusted if self._gate else keys.trusted(options.keys)
        self._depth = self._gate.depth(options.depth) if self._gate else options.depth
        self.open_store = cache(self._open_store)
        self._open_executor = cache(self._make_executor)

    def verify(self, path: Path) -> Verdict:
        """Verify one result. Raises BadInput if it is from a later release."""
        return levels.verify(path, self._trusted, self._depth, self._deep_checks, self._gate)

    def _deep_checks(self, result: SignedResult) -> Mapping[str, Callable[[], str]]:
        if find_spec("vdrfreeze.reproduce") is None:  # as in the binary vdrfreeze-verify
            return dict.fromkeys(DEPTHS[2:], _needs_full_program)
        from vdrfreeze.reproduce.checks import DEEP_CHECKS
        from vdrfreeze.reproduce.context import ReproduceContext

        context = ReproduceContext(result, self._options, self.open_store, self._open_executor)
        checks = DEEP_CHECKS[kinds.of(result)]
        return {depth: partial(check, context) for depth, check in checks.items()}

    def _open_store(self) -> "Store":
        from vdrfreeze.store.home import Store

        return Store(paths.store_folder(), self._reporter)

    def _make_executor(self) -> "Executor":
        from vdrfreeze.pipeline.executor import Executor
        from vdrfreeze.pipeline.machine import Machine

        options = self._options
        return Executor(Machine(self._reporter, options.threads, options.device, options.kernel))


def _needs_full_program() -> str:
    problem = "vdrfreeze-verify checks only the signature and the metrics"
    raise Unavailable(problem, "Use `vdrfreeze verify` for the deeper levels.")
