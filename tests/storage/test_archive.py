"""Replacing a bundle loses nothing: not the user's other files, and not the bundle if killed."""

import hashlib
import io
import multiprocessing
import os
import random
import shutil
import signal
import tarfile
from itertools import count
from pathlib import Path

import pytest
import zstandard

from support import builders
from support.command import ask, run
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.workspace.store import archive

BUNDLE = Path("out/b.tar.zst")


def bundle(seed, size=3000):
    """Return the bytes of a bundle with one blob, which does not compress."""
    blob = random.Random(seed).randbytes(size)
    name = f"blobs/{hashlib.sha256(blob).hexdigest()}"
    return b"".join(archive.encode([("bundle.json", 2, [b"{}"]), (name, size, [blob])], 1))


OLD = bundle("old")
NEW = bundle("new")


def part(number):
    return Path(f"{BUNDLE}.{number:03}")


def write(data, part_size):
    return archive.write(BUNDLE, [data[:700], data[700:]], part_size)


def read(given=BUNDLE):
    return b"".join(path.read_bytes() for path in archive.parts_of(given))


def listing():
    return {path: path.is_file() and path.read_bytes() for path in BUNDLE.parent.rglob("*")}


def no_work():
    pytest.fail("the bundle's bytes were asked for")
    yield


@pytest.fixture(autouse=True)
def folder(hub, monkeypatch):
    BUNDLE.parent.mkdir()
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only a power cut would tell


@pytest.mark.parametrize("options", [[], ["--split", "1kB"]])
def test_pack_deletes_no_neighbours(options):
    builders.write(".", {"b.tar.zst.20261224": "yesterday's"})
    for _ in range(2):
        packed = ask("pack", builders.documents(), "--out", "b.tar.zst", *options)
    assert Path("b.tar.zst.20261224").read_text() == "yesterday's"
    assert ask("unpack", "b.tar.zst")["bundle_id"] == packed["bundle_id"]


def test_pack_names_the_file_that_it_will_not_overwrite():
    part(2).write_text("mine")
    error = run("pack", builders.documents(), "--out", BUNDLE, "--split", "1kB", code=2).err
    assert str(part(2)) in error
    assert listing() == {part(2): b"mine"}


CHANGES = {
    "whole to whole": (None, None),
    "whole to split": (None, 1200),
    "whole to one part": (None, 9000),
    "split to whole": (1200, None),
    "split to fewer": (1000, 2000),
    "split to more": (2000, 1000),
    "split to the same names": (1200, 1200),
    "split to one part": (1200, 9000),
    "one part to one part": (9000, 9000),
    "one part to split": (9000, 1200),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_the_earlier_bundle_is_replaced(change):
    before, after = CHANGES[change]
    write(OLD, before)
    neighbours = {part(2026): b"notes", part(20261224): OLD, Path(f"{BUNDLE}.0002"): b"mine"}
    builders.write(".", neighbours)
    written = write(NEW, after)
    if after:
        starts = enumerate(range(0, len(NEW), after), 1)
        expected = {part(number): NEW[start : start + after] for number, start in starts}
    else:
        expected = {BUNDLE: NEW}
    assert listing() == expected | neighbours
    assert written == archive.parts_of(BUNDLE) == list(expected)


def interrupt_at(step, patch, interrupt):
    """Call `interrupt` just before one change to the names in a folder."""
    steps = count()

    def interrupting(change):
        def wrapped(*arguments, **options):
            if next(steps) == step:
                interrupt()
            return change(*arguments, **options)

        return wrapped

    for name in ("rename", "replace", "unlink", "rmdir"):
        patch(os, name, interrupting(getattr(os, name)))


def killed_at(step, part_size):
    def child():
        interrupt_at(step, setattr, lambda: os.kill(os.getpid(), signal.SIGKILL))
        write(NEW, part_size)
        os._exit(0)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def failed_at(step, part_size):
    failures = []

    def fail():
        failures.append(OSError("the disk was pulled out"))
        raise failures[0]

    with pytest.MonkeyPatch.context() as patch:
        interrupt_at(step, patch.setattr, fail)
        try:
            write(NEW, part_size)
        except (OSError, Unavailable) as error:
            assert "pulled out" in str(error)
    return bool(failures)


def survives_each_step(change, interrupted_at):
    """Return the bundles that were there after each interruption."""
    before, after = CHANGES[change]
    survivors = []
    for step in count():
        shutil.rmtree(BUNDLE.parent)
        write(OLD, before)
        if not interrupted_at(step, after):
            break
        survivors.append(read())
        written = write(newest := bundle("newest"), after)
        assert read() == newest
        assert sorted(BUNDLE.parent.glob("b.*")) == written
    return survivors


@pytest.mark.parametrize("change", CHANGES)
def test_a_failure_at_any_step_leaves_the_old_bundle_or_the_new(change):
    assert set(survives_each_step(change, failed_at)) == {OLD, NEW}


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
@pytest.mark.parametrize("change", ["whole to split", "split to whole", "split to fewer"])
def test_a_kill_at_any_step_leaves_the_old_bundle_or_the_new(change):
    assert set(survives_each_step(change, killed_at)) == {OLD, NEW}


def test_a_failure_while_packing_changes_nothing():
    def chunks():
        yield NEW[:2500]
        raise OSError("no space")

    write(OLD, 1000)
    before = listing()
    with pytest.raises(OSError, match="no space"):
        archive.write(BUNDLE, chunks(), 1000)
    assert listing() == before


def interrupt_with_a_pending_part(part_size):
    """Replace four parts, and stop when the first new one alone has been moved."""
    for step in count():
        shutil.rmtree(BUNDLE.parent)
        write(OLD, 1000)
        assert failed_at(step, part_size)
        if part(1).read_bytes() == NEW[:part_size]:
            return


def test_a_file_that_took_a_pending_parts_name_is_not_overwritten():
    interrupt_with_a_pending_part(2000)
    part(2).write_text("mine")
    with pytest.raises(BadInput, match=r"b\.tar\.zst\.002"):
        write(OLD, 2000)
    assert part(2).read_text() == "mine"
    assert read(part(1)) == NEW


def test_a_file_that_took_a_surplus_parts_name_is_not_removed():
    interrupt_with_a_pending_part(2000)
    part(4).write_text("mine")
    write(NEW, None)
    assert listing() == {BUNDLE: NEW, part(4): b"mine"}


def test_a_folder_of_the_users_is_not_taken_for_a_pending_replacement():
    write(OLD, 1000)
    builders.write(f"{BUNDLE}.pending", {"plan.json": "my plan"})
    before = listing()
    with pytest.raises(BadInput, match="pending is in the way"):
        archive.write(BUNDLE, no_work(), 1000)
    assert listing() == before
    assert read() == OLD


def split_with(number, content):
    write(OLD, 1000)
    part(number).write_bytes(content)


NOT_PARTS = {
    "a first": lambda: part(1).write_text("mine"),
    "a second": lambda: part(2).write_text("mine"),
    "a folder": lambda: part(1).mkdir(),
    "a copy beside a whole bundle": lambda: (write(OLD, None), part(1).write_bytes(OLD)),
    "another tar.zst": lambda: part(1).write_bytes(b"".join(archive.encode([("a", 0, [])], 1))),
    "another size in the middle": lambda: split_with(2, b"mine"),
    "the same size in the middle": lambda: split_with(2, b"m" * 1000),
    "the same size over a frame's end": lambda: split_with(1, OLD[:100] + b"m" * 900),
    "the last": lambda: split_with(4, b"mine"),
    "a whole bundle as the last": lambda: split_with(4, NEW),
    "after a gap": lambda: (write(OLD, 1000), part(2).unlink()),
}


@pytest.mark.parametrize("how", NOT_PARTS)
def test_what_is_not_provably_a_part_is_neither_overwritten_nor_removed(how):
    NOT_PARTS[how]()
    before = listing()
    with pytest.raises(BadInput, match="not parts of an intact earlier bundle"):
        archive.write(BUNDLE, no_work(), 1000)
    assert listing() == before
    write(NEW, None)
    assert listing() == before | {BUNDLE: NEW}


@pytest.mark.parametrize("content", [b"mine", b"", NEW], ids=["text", "empty", "a bundle"])
def test_a_file_just_after_the_last_part_is_not_one(content):
    split_with(5, content)
    assert read() == OLD
    with pytest.raises(BadInput) as refusal:
        archive.write(BUNDLE, no_work(), 1000)
    assert refusal.value.evidence == [str(part(5))]
    write(NEW, None)
    assert listing() == {BUNDLE: NEW, part(5): content}


def test_a_lone_first_part_may_be_a_copy_so_a_whole_bundle_leaves_it():
    part(1).write_bytes(OLD)
    write(NEW, None)
    assert listing() == {BUNDLE: NEW, part(1): OLD}


def test_splitting_keeps_a_file_of_the_bare_name_that_is_no_bundle():
    BUNDLE.write_text("mine")
    write(NEW, 1000)
    assert BUNDLE.read_text() == "mine"
    assert read(part(1)) == NEW


def test_a_high_number_is_refused_once_it_is_reached():
    write(OLD, 1000)
    part(1001).write_text("mine")
    before = listing()
    with pytest.raises(BadInput, match=r"zst\.1001"):
        write(NEW, 2)
    assert listing() == before


@pytest.mark.parametrize("last_bytes", [1, 10, len(OLD) // 2])
def test_the_last_frame_may_span_two_parts(last_bytes):
    write(OLD, len(OLD) - last_bytes)
    part(3).write_text("mine")
    assert archive.parts_of(BUNDLE) == [part(1), part(2)]


def test_any_part_names_the_bundle_and_a_neighbour_names_itself():
    write(NEW, 1000)
    builders.write(".", {part(2026): "notes", part(20261224): OLD})
    assert read() == read(part(1)) == read(part(3)) == NEW
    assert read(part(20261224)) == OLD
    assert read(part(2026)) == b"notes"


def test_a_bundle_whose_own_name_ends_in_a_number_can_be_split():
    archive.write(Path("out/b.2026"), [NEW], 1000)
    assert read(Path("out/b.2026")) == NEW


@pytest.mark.parametrize(
    ("removed", "named"), [([2], [2]), ([1], [1]), ([1, 3], [1, 3]), ([2, 4], [2])]
)
def test_exactly_the_missing_parts_are_named(removed, named):
    write(NEW, 1000)
    builders.write(".", {part(2026): "notes", part(20261224): OLD})
    for number in removed:
        part(number).unlink()
    with pytest.raises(Unavailable, match="are missing") as error:
        archive.parts_of(BUNDLE)
    assert error.value.evidence == [str(part(number)) for number in named]


def test_more_than_999_parts_are_found_even_without_their_end():
    builders.write(".", {part(number): "x" for number in (999, 1000, 1001, 2026)})
    with pytest.raises(Unavailable) as error:
        archive.parts_of(part(1001))
    assert len(error.value.evidence) == 998


def test_neighbours_alone_are_no_bundle():
    builders.write(".", {part(2026): "notes", part(20261224): OLD})
    for given in (BUNDLE, Path("nowhere/b")):
        with pytest.raises(Unavailable, match="there is no bundle"):
            archive.parts_of(given)


def test_the_folders_in_another_tools_tar_are_passed_over():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(builders.write("blobs", {"a": "text"}))
    BUNDLE.write_bytes(zstandard.compress(data.getvalue()))
    taken = {}

    def take(name, size, content):
        taken[name] = b"".join(content)
        return True

    assert archive.read([BUNDLE], take)
    assert taken == {"blobs/a": b"text"}
