"""The commands for encoders, and for the machine that runs them."""

import json
from pathlib import Path
from typing import Literal

import click

from vdrfreeze.cli import options, permissions
from vdrfreeze.errors import CheckFailed, Unavailable

COLOURS = {"ok": "green", "absent": "dim", "broken": "bold red"}


@click.group()
def encoder() -> None:
    """List, check and export encoders."""


@encoder.command("list")
@options.as_json
def built_in(as_json: bool) -> None:
    """Show the built-in encoders."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.encoders import families
    from vdrfreeze.systems import bm25

    specs = [families.find(name)[0] for name in families.built_in()]
    if as_json:
        terminal.show_json(
            {"encoders": [*specs, {"name": bm25.NAME, "description": bm25.DESCRIPTION}]}
        )
        return
    rows = [[spec.name, spec.family, str(spec.width), spec.description] for spec in specs]
    rows.insert(0, [bm25.NAME, "-", "-", bm25.DESCRIPTION])
    terminal.show_table(["name", "family", ">width", "encoder"], rows)


@encoder.command()
@click.argument("name", metavar="[MODEL]", required=False)
@options.encoder_settings
@options.device
@permissions.flags
@options.offline
@options.as_json
def check(
    name: str | None, settings: tuple[str, ...], device: str, offline: bool, as_json: bool
) -> int:
    """Test an encoder on two fixed pages and two fixed queries.

    It fails on NaN, on vectors that are all alike, on output that depends on the batch, and on
    vectors that differ from those stored in the package.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.pipeline.embed import find_package
    from vdrfreeze.pipeline.embed.onnx_package import PackageModel
    from vdrfreeze.pipeline.models import library_model

    executor = permissions.granted(options.executor(device=device))
    fetcher = options.fetcher(offline)
    model: PackageModel | library_model.LibraryModel
    if name and library_model.is_named(name):
        model = library_model.named(fetcher, executor, name, settings, reranks=None)
        provider = f"PyTorch, {model.environment.device}"
    else:
        model = find_package.named(fetcher, name, settings)
        provider = executor.provider
    checks = model.loader().check(fetcher.store, executor.machine)
    encoder_id = model.record().id
    ok = not any(outcome.problems for outcome in checks)
    if as_json:
        terminal.show_json({"ok": ok, "id": encoder_id, "provider": provider, "checks": checks})
    else:
        terminal.show((f"{model.name} on {provider}", "bold"))
        terminal.show_checks(checks)
        terminal.show((f"  id {encoder_id}", "dim"))
    return 0 if ok else CheckFailed.exit_code


@encoder.command()
@click.argument("model")
@click.option("--out", type=options.PATH, metavar="DIR", required=True, help="A new folder.")
@click.option("--revision", metavar="REV", help="Of a Hub model. Default: MTEB's, or else main.")
@click.option("--base", metavar="MODEL", help="A LoRA adapter's base. Default: the one it names.")
@click.option(
    "--attention",
    type=click.Choice(["causal", "bidirectional"]),
    help="How the language model was trained. Needed where the checkpoint does not say.",
)
@click.option("--float16", is_flag=True, help="Half the size, for a GPU.")
@options.encoder_settings
@options.offline
@options.as_json
def export(
    model: str,
    out: Path,
    revision: str | None,
    base: str | None,
    attention: Literal["causal", "bidirectional"] | None,
    float16: bool,
    settings: tuple[str, ...],
    offline: bool,
    as_json: bool,
) -> None:
    """Make an ONNX package from a checkpoint.

    The package's output is checked against PyTorch's.

    MODEL is a Hub id or a folder: a ColPali-family model or its LoRA adapter, SigLIP, or a text
    model of the BERT kind (ColBERT, a bi-encoder or a cross-encoder).
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import export_encoder

    chosen = export_encoder.CheckpointOptions(model, revision, base, float16, settings, attention)
    spec, recipe, checks = export_encoder.export(options.fetcher(offline), chosen, out)
    if as_json:
        terminal.show_json({"path": str(out), "encoder": spec, "recipe": recipe, "checks": checks})
        return
    terminal.show((spec.description, "bold"))
    source = "the published one" if recipe.published else "from the checkpoint's own files"
    terminal.show_field("Recipe", source, ", with your changes" if settings or attention else "")
    shown = {
        "revision": recipe.revision,
        "attention": recipe.attention,
        "query prefix": json.dumps(recipe.query_prefix, ensure_ascii=False),
        "page prefix": recipe.page_prefix and json.dumps(recipe.page_prefix, ensure_ascii=False),
        "page tokens": recipe.page_tokens and f"up to {recipe.page_tokens:,}",
        "widths": ", ".join(map(str, [*recipe.trained_widths, spec.width])),
    }
    for name, value in shown.items():
        if value:
            terminal.show_field("", (f"{name:<14}", "dim"), value)
    terminal.show_checks(checks)
    if spec.family != "cross-encoder":
        terminal.show_field("Use it", terminal.command("eval", "demo", "--encoder", out))


@click.command()
@options.as_json
def doctor(as_json: bool) -> int:
    """Say what is installed, which device starts, and how to fix it."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import doctor

    found = doctor.examine()
    if as_json:
        terminal.show_json(found)
    else:
        for entry in found.diagnoses:
            status = (f"{entry.status:<8}", COLOURS[entry.status])
            terminal.show_field(entry.topic, status, entry.detail)
            if entry.advice:
                terminal.show_field("", " " * 8, entry.advice)
        terminal.show_field("versions", ", ".join(map(" ".join, found.versions.items())))
    return Unavailable.exit_code if any(d.status == "broken" for d in found.diagnoses) else 0
