"""`model.toml`, which pins every file of a model that is not one of our packages."""

from pathlib import Path
from typing import Literal

from vdrfreeze.formats.base import Pin, Settings, Source, convert, read_toml, require_version

FILE_NAME = "model.toml"
MODEL = "model"  # the role of the model's own repository
BASE = "base"  # of a LoRA adapter's base. One that holds code has the role ORG--NAME.


class Repository(Settings, frozen=True):
    """The files of one repository or folder."""

    files: list[Pin]
    source: Source | None = None  # None: only the store has them


class ModelPin(Settings, frozen=True):
    """Every file of a model, by the role of its repository."""

    version: Literal[1]
    model: str  # as --encoder takes it
    repositories: dict[str, Repository]

    @property
    def files(self) -> list[tuple[Source | None, Pin]]:
        """Each file, with its repository's source."""
        return [(one.source, pin) for one in self.repositories.values() for pin in one.files]


def read_pin(path: Path) -> ModelPin:
    """Read a model.toml. Raises BadInput if it is not valid, or is from a later release."""
    document = read_toml(path)
    require_version(document, 1, path)
    return convert(document, ModelPin, path, "Restore it, or delete it to pin the model anew.")
