"""`export` has a writer for every format, and opens the store only for those that hold pages."""

from pathlib import Path

from support import builders
from support.command import ask
from vdrfreeze import choices
from vdrfreeze.workflows.export import formats


def test_every_format_that_is_offered_has_a_writer():
    assert formats.FORMATS.keys() == set(choices.EXPORT_FORMATS)


def test_formats_without_pages_open_no_store(encoder, new_home):
    result = ask("eval", builders.documents(), "--encoder", encoder)["path"]
    new_home("unused")
    for name in ("trec", "mteb", "csv", "parquet", "sigstore"):
        written = ask("export", result, "--format", name, "--out", name)["files"]
        assert written
        assert all(Path(path).is_file() for path in written)
    assert not Path("unused").exists()
