"""The table of extras follows pyproject.toml, and `doctor` reports on each of them."""

import tomllib

import pytest
from packaging.requirements import Requirement

from support import builders
from support.command import ask, run
from vdrfreeze import extras, version
from vdrfreeze.answers import scorers

PYPROJECT = builders.ROOT / "pyproject.toml"


def test_the_table_has_every_extra_and_library_of_pyproject():
    declared = tomllib.loads(PYPROJECT.read_text())["project"]["optional-dependencies"]
    del declared["cuda"]  # doctor starts the GPU instead
    assert {extra: set(names) for extra, names in extras.EXTRAS.items()} == {
        extra: {Requirement(line).name for line in lines} for extra, lines in declared.items()
    }
    assert set(scorers.PARSING_LIBRARIES) <= set(extras.EXTRAS["parsing"])


def install_all_but(monkeypatch, absent):
    optional = {name for names in extras.EXTRAS.values() for name in names}
    real = version.installed

    def installed(*names):
        pretended = {name: "1.0" for name in names if name in optional and name != absent}
        return real(*(name for name in names if name not in optional)) | pretended

    monkeypatch.setattr(version, "installed", installed)


@pytest.mark.parametrize(
    ("extra", "library"), [("export", "transformers"), ("parsing", "lxml"), ("ray", "ray")]
)
def test_doctor_names_the_missing_library_and_its_extra(monkeypatch, extra, library):
    install_all_but(monkeypatch, library)
    found = {one["topic"]: one for one in ask("doctor", code=None)["diagnoses"]}
    assert [name for name in extras.EXTRAS if found[name]["status"] != "ok"] == [extra]
    assert found[extra]["status"] == "absent"
    assert found[extra]["detail"] == f"not installed: {library}"
    assert f"--extra {extra}" in found[extra]["advice"]


def test_exporting_an_encoder_names_the_missing_library(monkeypatch):
    install_all_but(monkeypatch, "transformers")
    outcome = run("encoder", "export", "checkpoint", "--out", "package", code=3)
    assert "exporting needs transformers" in outcome.err
