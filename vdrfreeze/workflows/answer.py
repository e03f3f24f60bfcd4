"""`answer`: has a served model write the predictions that `score --answers` takes."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from vdrfreeze.answers import references, score_answers
from vdrfreeze.answers.score_answers import Recorded
from vdrfreeze.benchmarks.layouts import labels
from vdrfreeze.benchmarks.lock import LockOptions, Planner
from vdrfreeze.benchmarks.tables import text_file
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.answers import Declared
from vdrfreeze.formats.base import Pin, Record, Source, read_toml
from vdrfreeze.formats.benchmark import Bench, Counts, TaskSpec
from vdrfreeze.formats.lockfile import LockedTask
from vdrfreeze.formats.protocol import ImageRules
from vdrfreeze.formats.task import Question
from vdrfreeze.models.forecast import Traffic
from vdrfreeze.models.served.chat import Chat, ChatPrompt, Media, Modality, digest_of, faults
from vdrfreeze.outputs import file
from vdrfreeze.outputs.folder import OutputFolder
from vdrfreeze.pages import images
from vdrfreeze.progress import counted
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.systems import kinds
from vdrfreeze.workflows import search
from vdrfreeze.workflows.labelling import material
from vdrfreeze.workspace.sources.dry_fetcher import NotDownloaded
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

SOUNDS = ("wav", "mp3", "flac", "ogg", "m4a")
# Where a family's pictures are, if not beside its ground truth
PICTURES = {"real5-omnidocbench": Source(hub="PaddlePaddle/Real5-OmniDocBench")}
FENCE = re.compile(r"\A```(?:markdown|md)?\n(.*)\n```\Z", re.DOTALL)

Material = dict[str, list[str | Media]]  # by the question's id


class AnsweringOptions(NamedTuple):
    """What to answer, and from what. The fields mirror the flags."""

    benches: Sequence[Bench]
    out: Path
    retrieval: Path | None = None
    index_spec: str | None = None
    top: int = 3
    copies: Sequence[Path] = ()
    force: bool = False


class Answering(Record, frozen=True):
    """What `answer` did, as --json prints it."""

    path: str
    questions: int
    answered: int
    declared: Declared
    traffic: Traffic | None = None  # in a dry run


class _Asking(NamedTuple):
    task: str
    question: str
    prompt: ChatPrompt


def answer(ws: Workspace, chat: Chat, options: AnsweringOptions) -> Answering:
    """Answer each question that has a reference. One that is refused is left out."""
    resolved, _ = score_answers.select(ws.store, options.benches)
    is_parsing = resolved[0].spec.layout == "parsing"
    write = _writer(options, is_parsing, len(resolved) > 1)
    result = Result.load(options.retrieval) if options.retrieval else None
    planner = Planner(ws.fetcher, resolved, LockOptions())
    asked: list[_Asking] = []
    total = 0
    for task in resolved:
        spec, files = score_answers.fetch_questions(ws.fetcher, planner, task)
        chat.server.admit(LockedTask(spec, files, Counts(0, 0, 0)))
        questions = [
            q for q in references.read(spec, files, ws.store.path_of) if q.reference is not None
        ]
        if (spec.layout in labels.READERS) == bool(result):
            problem = f"{spec.name} is answered {'with no' if result else 'from a'} retrieval"
            raise BadInput(
                problem, "Leave out --retrieval." if result else "Add --retrieval RESULT."
            )
        if result:
            score_answers.require_made_from(result.manifest, spec, files, set())
            given = _retrieved(ws, chat, _scored(result, spec, files, options), questions, options)
        else:
            given = _own_material(ws, chat, spec, questions)
        template = _template(spec, questions)
        total += len(questions)
        asked += [
            _Asking(
                spec.name, q.id, template._replace(parts=[*given[q.id], *filter(None, [q.text])])
            )
            for q in questions
            if q.id in given
        ]
    prompts = [one.prompt for one in asked]
    if ws.is_dry:
        return Answering(
            str(options.out), total, 0, _declared(chat, prompts, options), chat.traffic(prompts)
        )
    replies = chat.ask("Answering", prompts)
    if faulty := [said for said in replies if said.fault]:
        ws.reporter.warn(f"of the replies, {faults(faulty)}")
    record = Recorded(
        _declared(chat, prompts, options), result.manifest.result_id if result else None
    )
    answers = [
        (one, said.text.strip())
        for one, said in zip(asked, replies, strict=True)
        if said.fault != "refused"
    ]
    write(record, answers)
    return Answering(str(options.out), total, len(answers), record.answered_with)


def _template(spec: TaskSpec, questions: Sequence[Question]) -> ChatPrompt:
    known = read_toml(Path(score_answers.__file__).with_name("generation.toml"))
    scorer = spec.scorer or "mmlongbench" * any(one.answer_format for one in questions)
    names = (spec.layout, scorer, scorer.partition("-")[0], "default")
    chosen = known[next(name for name in names if name in known)]
    return ChatPrompt(chosen["instruction"], [], chosen["max_tokens"])


def _declared(chat: Chat, prompts: Sequence[ChatPrompt], options: AnsweringOptions) -> Declared:
    templates = list({one.instruction: one for one in prompts}.values())
    limits = sorted({chat.settings.max_tokens or one.max_tokens for one in templates})
    decoding = {
        "temperature": "default" if chat.refuses("temperature") else "0",
        "max_tokens": "/".join(map(str, limits)),
    }
    if options.retrieval:
        has_images = any(isinstance(part, Media) for one in prompts for part in one.parts)
        decoding |= {"top": str(options.top), "reads": "pixels" if has_images else "text"}
        decoding |= {"index": options.index_spec} if options.index_spec else {}
    return Declared(chat.name, digest_of(*templates), decoding, "none")


def _scored(
    result: Result, spec: TaskSpec, files: dict[str, list[Pin]], options: AnsweringOptions
) -> Scored:
    role = references.ROLES[spec.layout][0]
    scores = result.scores(index=result.index(options.index_spec))
    return next(
        s
        for s in scores
        if s.task.files.get(role) == files[role] and s.task.spec.where == spec.where
    )


def _retrieved(
    ws: Workspace,
    chat: Chat,
    scored: Scored,
    questions: Sequence[Question],
    options: AnsweringOptions,
) -> Material:
    """Return each question's top pages. One with no evidence has no ranking, and gets one now."""
    task = scored.read(ws.store, options.copies)
    chat.server.admit(task.base)
    top = dict(scored.top_pages())
    for question in questions:
        if question.id not in top:
            with suppress(BadInput, NotDownloaded):  # an imported system can rank nothing new
                asking = search.asking(task, question.text)
                top[question.id] = kinds.ask(ws, scored, asking, options.copies).ranking.pages
    if unranked := sum(question.id not in top for question in questions):
        ws.reporter.warn(f"{counted(unranked, 'question')} cannot be ranked, and get no answer")
    wanted = {page for pages in top.values() for page in pages[: options.top]}
    as_pixels = any(page.location for page in task.pages) and material.reads_pixels(ws, chat, False)
    pages = material.of_pages(ws, task.base, wanted, as_pixels)
    return {
        name: [pages[p] for p in own[: options.top] if pages.get(p)] for name, own in top.items()
    }


def _own_material(
    ws: Workspace, chat: Chat, spec: TaskSpec, questions: Sequence[Question]
) -> Material:
    """Return the text, image or sound that each question is about, and fetch the files."""
    family, _, scene = spec.name.partition("/")
    is_elsewhere = spec.source.hub and family in PICTURES
    listing = ws.fetcher.listing(PICTURES[family] if is_elsewhere else spec.source)
    by_stem = defaultdict(list)
    for path in listing.entries:
        if not path.endswith(("_label.json", ".pdf", ".md")) and (
            not is_elsewhere or scene in path.lower()
        ):
            by_stem[PurePosixPath(path).stem].append(path)
    paths = {one.id: _file_of(one, by_stem) for one in questions if not one.passage}
    for modality in sorted(filter(None, set(map(_modality, paths.values())))):
        if problem := chat.cannot_take(modality):
            raise BadInput(problem, f"{spec.name} needs that. Serve a model that takes it.")
    requests = {path: FileRequest(listing.source, listing.entries[path]) for path in paths.values()}
    pins = {} if ws.is_dry else ws.fetch(list(requests.values()))
    parts = {
        path: _part(ws.store, path, pins.get(request) or ws.fetcher.stored(request))
        for path, request in requests.items()
    }
    return {one.id: [one.passage or parts[paths[one.id]]] for one in questions}


def _file_of(question: Question, by_stem: Mapping[str, list[str]]) -> str:
    """Find a question's file by its name. Of namesakes, the nearest to its label counts."""
    label = question.id.rpartition("#")[0]
    named = PureWindowsPath(question.media or label.removesuffix("_label.json") + ".x")
    found = by_stem.get(named.stem)
    if not found:
        problem = f"the file {named.name}, which {question.id} is about, is missing"
        raise BadInput(problem, "Put it in the benchmark's folder.")
    return max(
        found,
        key=lambda path: (
            len(set(path.split("/")) & set(label.split("/"))),
            path.endswith(named.name),
        ),
    )


def _modality(path: str) -> Modality | None:
    if path.lower().endswith(images.SUFFIXES):
        return "image"
    return "audio" if text_file.extension(path) in SOUNDS else None


def _part(store: Store, path: str, pin: Pin | None) -> str | Media:
    """Return a file as a part of a prompt. In a dry run, it may not be here yet."""
    key = pin.sha256 if pin else path
    stored = store.path_of(pin) if pin else Path(path)
    match _modality(path):
        case "image":
            return Media.image(
                key, lambda: images.decode(stored.read_bytes(), 0, ImageRules(), path).image
            )
        case "audio":
            return Media.sound(key, text_file.extension(path), stored.read_bytes)
    return text_file.read(stored, path).content if pin else path


def _writer(
    options: AnsweringOptions, is_parsing: bool, has_tasks: bool
) -> Callable[[Recorded, list[tuple[_Asking, str]]], object]:
    """Return what writes the output. Raises BadInput now if that would replace the user's file."""
    out = options.out
    if is_parsing:
        folder = OutputFolder(out, "parsed pages", options.force, is_exclusive=True)

        def path_of(one: _Asking) -> str:
            return (
                f"{one.task.rpartition('/')[2]}/" * has_tasks
                + f"{PurePosixPath(one.question).name}.md"
            )

        return lambda record, answers: folder.write(
            [(path_of(one), FENCE.sub(r"\1", text).encode()) for one, text in answers]
            + [(score_answers.RECORD_FILE, msgspec.json.encode(record))]
        )
    if out.suffix != ".jsonl":
        raise BadInput(
            f"the answers are JSON Lines, and {out} is not named so", "End it in .jsonl."
        )
    file.require_free(out, "file of answers", _is_ours, options.force)

    def write(record: Recorded, answers: list[tuple[_Asking, str]]) -> None:
        rows = [
            {"task": one.task, "id": one.question, "answer": text} | asdict(record)
            for one, text in answers
        ]
        file.write(out, msgspec.json.Encoder().encode_lines(rows))

    return write


def _is_ours(path: Path) -> bool:
    """Say whether a file has our rows, with nothing added, such as a judge's grades."""
    keys = {"task", "id", "answer", *Recorded.__struct_fields__}
    with suppress(msgspec.DecodeError):
        return all(
            row.keys() == keys for row in msgspec.json.Decoder(dict).decode_lines(path.read_bytes())
        )
    return False
