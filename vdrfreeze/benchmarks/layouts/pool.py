"""Makes the pool of the `documents` layout: every page of every PDF and image, loose or zipped."""

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple
from zipfile import ZipFile

from msgspec.structs import replace

from vdrfreeze import digests, limits
from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Location, Page
from vdrfreeze.outputs import marks
from vdrfreeze.pages import containers, images

SUFFIXES = (".pdf", *images.SUFFIXES)
MAX_OUTPUT_BYTES = 256 * limits.MIB
MAX_TWINS = 4  # that a document names
FINDINGS = {
    "not-a-document": "files that are neither PDFs nor images, not in the pool",
    "hidden-members": "hidden files in a zip, not in the pool",
    "own-members": "pictures in a zip that vdrfreeze wrote, not in the pool",
    "identical-documents": "documents with an earlier one's bytes",
    "wrapper-pdfs": "PDFs that only wrap their content, which is not in the pool: save or print "
    "it as plain PDFs",
    "attachments": "files that are attached to a PDF, not in the pool",
    "not-pages": "thumbnails and masks in a TIFF, which are not pages",
    "repaired-pdfs": "damaged PDFs, read as MuPDF repaired them",
}


class PoolDocument(NamedTuple):
    """One PDF or image."""

    path: str  # in the folder, or in its zip
    pages: list[Page]
    twins: list[str]  # the names of the other documents that have the same bytes


class _File(NamedTuple):
    name: str
    location: Location
    size: int


def read(ledger: Ledger) -> dict[str, PoolDocument]:
    """Return the documents, keyed and sorted by their names.

    Raises BadInput if two that differ share a name, or else once for all that cannot be read.
    """
    files = []
    for file in _named_files(ledger):
        if file.name.lower().endswith(SUFFIXES):
            files.append(file)
        else:
            ledger.add("not-a-document", file.name)
    documents: dict[str, PoolDocument] = {}
    errors: list[BadInput] = []
    distinct = _one_of_each_name(files, ledger)
    names_by_content = defaultdict(list)
    for file, content in distinct:
        names_by_content[content].append(file.name)
    for (name, location, _), content in distinct:
        twins = [other for other in names_by_content[content][:MAX_TWINS] if other != name]
        try:
            pages = _pages(name, location, ledger)
            documents[name] = PoolDocument(location.inner or location.file.path, pages, twins)
        except BadInput as error:
            errors.append(error)
    if errors:
        raise BadInput.gather(errors, "documents cannot be read")
    return dict(sorted(documents.items()))


def _named_files(ledger: Ledger) -> Iterator[_File]:
    """Yield each file, and each member of a zip.

    A name is the path below `documents/`, or below the one folder that a zip holds, in NFC.
    """
    for pin in ledger.files["documents"]:
        if not pin.path.lower().endswith(".zip"):
            name = pin.path.removeprefix("data/documents/")
            if name.lower().startswith("documents/"):
                name = name[len("documents/") :]
            yield _File(unicodedata.normalize("NFC", name), Location("image", pin), pin.size)
            continue
        with containers.open_zip(ledger.path_of(pin), pin.path) as archive:
            listed = [(entry.filename, entry.file_size) for entry in archive.infolist()]
            outputs = {member for member, _ in listed if _is_output(archive, member)}
        members = []
        for member, size in sorted(listed):
            parts = PurePosixPath(member).parts
            if member.endswith("/") or "__MACOSX" in parts or ".DS_Store" in parts:
                continue
            if any(part.startswith((".", "__MACOSX")) for part in parts):
                ledger.add("hidden-members", f"{member} in {pin.path}")
            elif member in outputs:
                ledger.add("own-members", f"{member} in {pin.path}")
            else:
                members.append((member, size))
        if repeated := [
            name for name, count in Counter(m for m, _ in members).items() if count > 1
        ]:
            problem = f"two documents are named {repeated[0]}, in {pin.path}"
            raise BadInput(problem, "Make the zip again.")
        folders = [posixpath.dirname(member.lstrip("/")) for member, _ in members]
        shared = posixpath.commonpath(folders) if folders else ""
        for member, size in members:
            name = unicodedata.normalize("NFC", member.removeprefix(f"{shared}/"))
            yield _File(name, Location("image", pin, member), size)


def _is_output(archive: ZipFile, member: str) -> bool:
    """Say whether a zip's member is a picture that we wrote."""
    if not member.lower().endswith(".png") or archive.getinfo(member).file_size > MAX_OUTPUT_BYTES:
        return False
    with archive.open(member) as file:
        return marks.is_marked(file)


def _one_of_each_name(files: list[_File], ledger: Ledger) -> list[tuple[_File, str | int]]:
    """Return the files, each with a key that only those with the same bytes share.

    A file that repeats another's bytes is a finding. One that repeats its name too is left out.
    """
    sizes = Counter(file.size for file in files)

    def content(file: _File) -> str | int:
        if sizes[file.size] == 1:
            return file.size
        if file.location.inner is None:
            return file.location.file.sha256
        path = ledger.path_of(file.location.file)
        return digests.of_bytes(containers.read_file(path, file.location))

    by_content: dict[str | int, _File] = {}
    by_name: dict[str, tuple[_File, str | int]] = {}
    for file in files:
        key = content(file)
        where = containers.describe(file.location)
        namesake, its_key = by_name.setdefault(file.name, (file, key))
        if its_key != key:
            other = containers.describe(namesake.location)
            problem = f"two documents are named {file.name}, and they differ: {other} and {where}"
            raise BadInput(problem, "Rename or remove one.")
        if (first := by_content.setdefault(key, file)) is not file:
            fate = "both are in the pool" if namesake is file else "they are one in the pool"
            twin = containers.describe(first.location)
            ledger.add("identical-documents", f"{where} repeats {twin}; {fate}")
    return list(by_name.values())


def _pages(name: str, file: Location, ledger: Ledger) -> list[Page]:
    """Return a document's pages, with the ids NAME#page=1 and so on, or NAME for a single image."""
    indexes = [0]
    if name.lower().endswith(".pdf"):
        file = replace(file, kind="pdf")
        indexes = list(range(_count_pdf_pages(name, file, ledger)))
    elif images.is_tiff(name):
        data = containers.read_file(ledger.path_of(file.file), file)
        indexes, others = images.page_frames(data, name)
        if others and ledger.corrects("tiff-thumbnails"):
            ledger.add("not-pages", *(f"{name}, frame {frame + 1}" for frame in others))
        else:
            indexes = sorted([*indexes, *others])
    if file.kind == "image" and len(indexes) == 1:
        return [Page(name, replace(file, index=indexes[0]), name)]
    return [
        Page(f"{name}#page={number}", replace(file, index=index), name)
        for number, index in enumerate(indexes, 1)
    ]


def _count_pdf_pages(name: str, file: Location, ledger: Ledger) -> int:
    """Return the number of a PDF's pages, and name whatever it holds beside them."""
    from vdrfreeze.pages.pdf import Pdf

    with Pdf(ledger.path_of(file.file), file) as pdf:
        facts = pdf.facts
    if facts.repaired:
        ledger.add("repaired-pdfs", name)
    if facts.wraps:
        ledger.add("wrapper-pdfs", f"{name} is {facts.wraps}")
    ledger.add("attachments", *(f"{attached} in {name}" for attached in facts.attachments))
    return facts.pages
