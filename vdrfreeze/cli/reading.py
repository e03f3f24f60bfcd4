"""The argument BENCH, with the flags that say how to read a folder, as benchmark.toml can."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

SETTINGS = "vdrfreeze.reading"  # the key under which the flags wait for the argument


def _keep(context: click.Context, option: click.Parameter, value: Any) -> None:
    if value not in (None, {}):
        context.meta.setdefault(SETTINGS, {})[option.name] = value


def _keep_columns(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> None:
    if not all("=" in text for text in given):
        raise click.BadParameter("write OURS=YOURS, as in query=Frage.")
    _keep(context, option, dict(text.split("=", 1) for text in given))


def _keep_facets(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> None:
    _keep(context, option, {column: column for column in given})


def _keep_languages(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> None:
    if given:
        from vdrfreeze.languages import known

        names = (name for text in given for name in text.split(","))
        _keep(context, option, list(map(known.require_named, names)))


def _with_settings(context: click.Context, _: object, given: tuple[str, ...]) -> tuple[str, ...]:
    if SETTINGS not in context.meta:
        return given
    from vdrfreeze.pipeline.data.resolve import Bench

    return tuple(Bench.of(text, context.meta[SETTINGS]) for text in given)


def _flag(*names: str, callback: Any = _keep, **attributes: Any) -> Callable[[Command], Command]:
    return click.option(*names, callback=callback, expose_value=False, is_eager=True, **attributes)


def benches(command: Command) -> Command:
    """Give a command the argument `benches`, each of which carries the flags' settings."""
    parameters: list[Callable[[Command], Command]] = [
        click.argument(
            "benches", metavar="BENCH...", nargs=-1, required=True, callback=_with_settings
        ),
        _flag(
            "--column",
            "columns",
            callback=_keep_columns,
            multiple=True,
            metavar="OURS=YOURS",
            help="What a folder's tables call a column, as in query=Frage.",
        ),
        _flag(
            "--facet",
            "facets",
            callback=_keep_facets,
            multiple=True,
            metavar="COLUMN",
            help="Also break the scores down by this column of a folder's questions.",
        ),
        _flag(
            "--language",
            "languages",
            callback=_keep_languages,
            multiple=True,
            metavar="NAME",
            help="A language of a folder's pages, for OCR and BM25. Default: those that are found.",
        ),
        _flag(
            "--first-page",
            type=click.IntRange(0, 1),
            metavar="N",
            help="What a folder's questions call the first page: 0, or 1 (the default).",
        ),
        _flag(
            "--judge-by",
            type=click.Choice(["page", "document"]),
            help="document: all pages are relevant where a question cites none.",
        ),
    ]
    for parameter in reversed(parameters):
        command = parameter(command)
    return command
