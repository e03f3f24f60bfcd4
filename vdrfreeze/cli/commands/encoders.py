"""The commands for encoders, and for the machine that runs them."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, command
from vdrfreeze.errors import CheckFailed, Unavailable

if TYPE_CHECKING:
    from vdrfreeze.workspace.workspace import Workspace

COLOURS = {"ok": "green", "absent": "dim", "broken": "bold red"}


@click.group()
def encoder() -> None:
    """List, check and export encoders."""


@encoder.command("list")
@command()
def built_in() -> Printout:
    """Show the built-in encoders."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.models.packages import families
    from vdrfreeze.systems import bm25

    specs = [families.find(name)[0] for name in families.built_in()]
    document = {"encoders": [*specs, {"name": bm25.NAME, "description": bm25.DESCRIPTION}]}
    rows = [[spec.name, spec.family, str(spec.width), spec.description] for spec in specs]
    rows.insert(0, [bm25.NAME, "-", "-", bm25.DESCRIPTION])
    return Printout(
        document, partial(terminal.show_table, ["name", "family", ">width", "encoder"], rows)
    )


@encoder.command()
@command(
    click.argument("name", metavar="[MODEL]", required=False),
    options.encoder_settings,
    options.device,
    *options.OWN_CODE,
    options.offline,
)
def check(ws: "Workspace", name: str | None, settings: tuple[str, ...]) -> Printout:
    """Test an encoder on two fixed pages and two fixed queries.

    It fails on NaN, on vectors that are all alike, on output that depends on the batch, and on
    vectors that differ from those stored in the package.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.formats.settings import parse_settings
    from vdrfreeze.models import finding
    from vdrfreeze.models.packages import families

    model = finding.named(
        ws.as_typed(), name or families.DEFAULT, parse_settings(settings), reranks=None
    )
    provider = model.runs_on(ws)
    checks = model.loader().check(ws.store, ws.machine)
    encoder_id = model.record().id
    ok = not any(outcome.problems for outcome in checks)

    def show() -> None:
        terminal.show((f"{model.name} on {provider}", "bold"))
        terminal.show_checks(checks)
        terminal.show((f"  id {encoder_id}", "dim"))

    document = {"ok": ok, "id": encoder_id, "provider": provider, "checks": checks}
    return Printout(document, show, 0 if ok else CheckFailed.exit_code)


@encoder.command()
@command(
    click.argument("model"),
    click.option("--out", type=options.PATH, metavar="DIR", required=True, help="A new folder."),
    click.option(
        "--revision", metavar="REV", help="Of a Hub model. Default: MTEB's, or else main."
    ),
    click.option(
        "--base", metavar="MODEL", help="A LoRA adapter's base. Default: the one it names."
    ),
    click.option(
        "--attention",
        type=click.Choice(["causal", "bidirectional"]),
        help="How the language model was trained. Needed where the checkpoint does not say.",
    ),
    click.option("--float16", is_flag=True, help="Half the size, for a GPU."),
    click.option(
        "--int8", is_flag=True, help="A text model in 8 bits: quicker on a CPU, and less exact."
    ),
    options.encoder_settings,
    options.offline,
)
def export(ws: "Workspace", out: Path, float16: bool, int8: bool, **flags: Any) -> Printout:
    """Make an ONNX package from a checkpoint.

    The package's output is checked against PyTorch's.

    MODEL is a Hub id or a folder: a ColPali-family model or its LoRA adapter, SigLIP, or a text
    model of the BERT kind (ColBERT, a bi-encoder or a cross-encoder).
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import export_encoder

    if float16 and int8:
        raise click.UsageError("give --float16 or --int8, and not both.")
    precision: Any = "int8" if int8 else "float16" if float16 else "float32"
    chosen = export_encoder.CheckpointOptions(precision=precision, **flags)
    spec, recipe, checks = export_encoder.export(ws.fetcher, chosen, out)

    def show() -> None:
        terminal.show((spec.description, "bold"))
        source = "the published one" if recipe.published else "from the checkpoint's own files"
        terminal.show_field(
            "Recipe", source, ", with your changes" if chosen.settings or chosen.attention else ""
        )
        shown = {
            "revision": recipe.revision,
            "attention": recipe.attention,
            "query prefix": json.dumps(recipe.query_prefix, ensure_ascii=False),
            "page prefix": recipe.page_prefix
            and json.dumps(recipe.page_prefix, ensure_ascii=False),
            "page tokens": recipe.page_tokens and f"up to {recipe.page_tokens:,}",
            "widths": ", ".join(map(str, [*recipe.trained_widths, spec.width])),
        }
        for name, value in shown.items():
            if value:
                terminal.show_field("", (f"{name:<14}", "dim"), value)
        terminal.show_checks(checks)
        if spec.family != "cross-encoder":
            terminal.show_field("Use it", terminal.command("eval", "demo", "--encoder", out))

    return Printout({"path": str(out), "encoder": spec, "recipe": recipe, "checks": checks}, show)


@click.command()
@command()
def doctor() -> Printout:
    """Say what is installed, which device starts, and how to fix it."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import doctor

    examined = doctor.examine()

    def show() -> None:
        for entry in examined.diagnoses:
            status = (f"{entry.status:<8}", COLOURS[entry.status])
            terminal.show_field(entry.topic, status, entry.detail)
            if entry.advice:
                terminal.show_field("", " " * 8, entry.advice)
        terminal.show_field("versions", ", ".join(map(" ".join, examined.versions.items())))

    is_broken = any(entry.status == "broken" for entry in examined.diagnoses)
    return Printout(examined, show, Unavailable.exit_code if is_broken else 0)
