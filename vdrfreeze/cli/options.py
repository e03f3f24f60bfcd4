"""The arguments and flags that several commands share."""

import re
from pathlib import Path
from typing import Any

import click

from vdrfreeze import choices, limits
from vdrfreeze.errors import BadInput

PATH = click.Path(path_type=Path, readable=False)


def _columns(_context: click.Context, _option: object, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in given):
        raise click.BadParameter("write OURS=YOURS, as in query=Frage.")
    return dict(text.split("=", 1) for text in given)


results = click.argument("results", metavar="RESULT...", nargs=-1, required=True, type=PATH)
language = click.option(
    "--language",
    "languages",
    multiple=True,
    metavar="NAME",
    help="A language of a folder's pages, for OCR and BM25. Default: those that are found.",
)
BENCHES = (
    click.argument("benches", metavar="BENCH...", nargs=-1, required=True),
    click.option(
        "--column",
        "columns",
        callback=_columns,
        multiple=True,
        metavar="OURS=YOURS",
        help="What a folder's tables call a column, as in query=Frage.",
    ),
    click.option(
        "--facet",
        "facets",
        multiple=True,
        metavar="COLUMN",
        help="Also break the scores down by this column of a folder's questions.",
    ),
    language,
    click.option(
        "--first-page",
        type=click.IntRange(0, 1),
        metavar="N",
        help="What a folder's questions call the first page: 0, or 1 (the default).",
    ),
    click.option(
        "--judge-by",
        type=click.Choice(["page", "document"]),
        help="document: all pages are relevant where a question cites none.",
    ),
)
trusted_keys = click.option(
    "--key",
    "keys",
    multiple=True,
    type=PATH,
    metavar="PUB",
    help="A public key to trust. Repeat for several. Default: your own keys.",
)
copies = click.option(
    "--from",
    "copies",
    multiple=True,
    type=PATH,
    metavar="DIR",
    help="A copy of the benchmark or of the encoder. Default: the store's.",
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**32), default=0, metavar="N", help="Default: 0."
)
offline = click.option("--offline", is_flag=True, help="Never open a connection.")
force = click.option("--force", is_flag=True, help="Replace even a file that is not vdrfreeze's.")
sensitive = click.option("--sensitive", is_flag=True, help="Include tasks that are sensitive.")
locked = click.option("--locked", is_flag=True, help="Fail rather than write a lockfile.")
dry_run = click.option(
    "--dry-run",
    "is_dry",
    is_flag=True,
    help="Only say what would be downloaded, encoded and stored.",
)
threads = click.option(
    "--threads", type=click.IntRange(1, limits.THREADS), metavar="N", help="Default: all cores."
)
device = click.option(
    "--device", default="auto", metavar="NAME", help="auto (the default), cpu, cuda, cuda:N or mps."
)
kernel = click.option(
    "--kernel",
    type=click.Choice(choices.KERNELS),
    default="auto",
    help="The MaxSim backend. All give the same scores, to the bit.",
)
ray = click.option("--ray", metavar="ADDRESS", help="Spread the work over a Ray cluster; or local.")
python = click.option(
    "--python",
    metavar="PATH",
    help="The interpreter that runs st: and mteb: models. Default: that of vdrfreeze.",
)
trust_remote_code = click.option(
    "--trust-remote-code", is_flag=True, help="Run the code that comes with a model's files."
)
allow_host = click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="HOST",
    help="Allow calls to a host that an experiment or a result names.",
)
SERVERS = (
    allow_host,
    click.option(
        "--sensitive",
        "sends_sensitive",
        is_flag=True,
        help="Send even a sensitive task to a server.",
    ),
)
text = click.option(
    "--text",
    metavar="MODE|PATH",
    help="Where a text system gets a page's words: provided, layer, ocr, auto (the default), or a "
    "parser's output.",
)
HARDWARE = (device, kernel, threads)
OWN_CODE = (python, trust_remote_code)  # nothing but the command line lets such code run
FETCHING = (offline, locked)
encoder_settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting of the encoder, as in pages.most_tokens=768.",
)
dpi = click.option(
    "--dpi",
    type=click.IntRange(1, limits.DPI),
    metavar="N",
    help="For PDFs. Default: the benchmark's own, or 144.",
)
protocols = click.option(
    "--protocol",
    "protocols",
    multiple=True,
    metavar="NAME",
    help="Whose rules of scoring: standard (the default), mteb, evie or vidore-legacy. Repeat to "
    "compare them.",
)
variants = click.option(
    "--variant",
    "variants",
    multiple=True,
    metavar="NAME",
    help="Also score a changed task: dedup (no repeated queries) or within-document.",
)
corrections = click.option(
    "--corrections", type=PATH, metavar="FILE", help="Also score with these corrected judgments."
)
verdicts = click.option(
    "--verdicts",
    type=PATH,
    metavar="FILE",
    help="Also score with these grades for pages that had none.",
)
judge = click.option("--judge", metavar="NAME", help="Who or what gave the verdicts.")
leakage = click.option(
    "--leakage", type=PATH, metavar="AUDIT", help="Also score without the queries that leaked."
)
signing_key = click.option(
    "--key", type=PATH, metavar="FILE", help="The private key to sign with. Default: your own."
)
result_folder = click.option(
    "--out", type=PATH, metavar="DIR", help="The result's folder. Default: one in manifests/."
)
result_name = click.option(
    "--name", metavar="NAME", help="What `show` and `report` call the result, and its folder."
)


def _known_metrics(_context: click.Context, _option: object, given: tuple[str, ...]) -> list[str]:
    from vdrfreeze.metrics import derived

    return [derived.metric_named(text) for text in given]


def _known_metric(context: click.Context, option: object, text: str | None) -> str | None:
    return None if text is None else _known_metrics(context, option, (text,))[0]


def top(default: int, purpose: str = "") -> Any:
    """Return --top, for a command that takes so many pages of each ranking."""
    words = f"{purpose} Default: {default}.".lstrip()
    return click.option(
        "--top", type=click.IntRange(1, 100), default=default, metavar="N", help=words
    )


def _parse_budget(_context: click.Context, _option: object, given: tuple[str, ...]) -> object:
    if not given:
        return None
    from vdrfreeze.report.leaderboard.burden import Budget

    sizes, times = [], []
    for text in given:
        if time := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|s)(/query)?", text.lower()):
            times.append(float(time[1]) / (1000 if time[2] == "ms" else 1))
        else:
            sizes.append(
                parse_size(text.removesuffix("/page"), "1 B", "20kB, or a time as in 200ms")
            )
    if 0 in times:
        raise BadInput("a budget cannot be no time", "Write it as in 200ms.")
    return Budget(min(sizes, default=None), min(times, default=None))


def _check_margin(_context: click.Context, _option: object, loss: float | None) -> float | None:
    if loss is not None and not 0 < loss < 1:
        raise BadInput(f"--margin cannot be {loss:g}", "Give one between 0 and 1, such as 0.01.")
    return loss


metric = click.option(
    "--metric",
    metavar="METRIC",
    callback=_known_metric,
    help="The metric to rank by. Default: the benchmark's own.",
)
baseline = click.option(
    "--baseline", metavar="NAME", help="Take differences from this system, not from the best."
)
budget = click.option(
    "--budget",
    multiple=True,
    metavar="SIZE|TIME",
    callback=_parse_budget,
    help="Choose the best within a size a page or a time a query, such as 20kB or 200ms.",
)
margin = click.option(
    "--margin",
    type=float,
    metavar="LOSS",
    callback=_check_margin,
    help="What a smaller index may lose and still be chosen. Default: 0.02.",
)
metrics = click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="METRIC",
    callback=_known_metrics,
    help="A metric to print, such as recall@5. Repeat for several.",
)


def parse_size(text: str, smallest: str, example: str) -> int:
    """Return the bytes in a size such as 700MB or 4GiB. Raises BadInput if below `smallest`."""
    size = _bytes_in(text)
    if size < _bytes_in(smallest):
        raise BadInput(
            f"{text!r} is not a size of {smallest} or more", f"Write it as in {example}."
        )
    return size


def _bytes_in(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(i?)b?", text.lower())
    if not match:
        return 0
    number, prefix, is_binary = match.groups()
    power = ["", "k", "m", "g", "t"].index(prefix)
    unit: int = (1024 if is_binary else 1000) ** power
    return round(float(number) * unit)
