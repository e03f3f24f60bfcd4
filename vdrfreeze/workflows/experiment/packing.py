"""Tells `pack` what an experiment needs."""

from pathlib import Path

from vdrfreeze.progress import Reporter
from vdrfreeze.workflows.bundles.pack import PackOptions
from vdrfreeze.workflows.experiment import plan as planning


def expand(options: PackOptions, reporter: Reporter) -> PackOptions:
    """Put the benchmarks, protocols and encoders of each experiment in the place of its file."""
    names = []
    for name in options.names:
        if not planning.is_experiment(Path(name)):
            names.append(name)
            continue
        plan = planning.read(Path(name), reporter)
        names += plan.options.benches
        encoders = filter(None, (one.encoder or one.model for one in plan.systems.values()))
        options = options._replace(
            encoders=list(dict.fromkeys([*options.encoders, *encoders])),
            protocols=[*options.protocols, *plan.options.protocols],
        )
        imports = [system.embeddings or system.run for system in plan.systems.values()]
        own_files = ", ".join(map(str, filter(None, [name, plan.policy, *imports])))
        reporter.note(f"the bundle has what {name} fetches or pins; carry {own_files} beside it")
    return options._replace(names=names)
