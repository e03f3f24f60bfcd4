"""Finds the file that a table means by a path, which may have been written on another machine."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping

from vdrfreeze.benchmarks.tables import names
from vdrfreeze.benchmarks.tables.reader import TableRow
from vdrfreeze.errors import BadInput

Parts = tuple[str, ...]


class CitedPaths:
    """Knows some files, each by its name and by its whole path, which ends with that name.

    A cited path fits a file if one of the two is the other's ending. So `report.pdf` and
    `/share/2024/report.pdf` fit 2024/report.pdf, and `2023/report.pdf` does not. Letter case,
    Unicode form and the extension may be left out or differ as in `names`.
    """

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._by_path = {path: name for name, path in paths.items()}
        self._parts = {name: _parts(path) for name, path in paths.items()}
        self._folders = {parts[:-1] for parts in self._parts.values()}
        self._by_file_name: dict[str, list[str]] = defaultdict(list)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for name, parts in self._parts.items():
            self._by_file_name[parts[-1]].append(name)
            self._by_stem[names.stem(name)].append(name)

    def find(self, cited: str, row: TableRow | None = None) -> str | None:
        """Return the name of the file that a row cites, or None if no file fits.

        Raises BadInput if several fit equally well.
        """
        if cited in self._parts:
            return cited
        beside_the_table = posixpath.join(posixpath.dirname(row.file.path) if row else "", cited)
        if exact := self._by_path.get(cited) or self._by_path.get(beside_the_table):
            return exact
        folders = _parts(cited)[:-1]
        fits = {name: self._fit(folders, self._parts[name][:-1]) for name in self.namesakes(cited)}
        best = max(filter(None, fits.values()), default=None)
        matches = sorted(name for name, fit in fits.items() if fit and fit == best)
        if len(matches) > 1:
            problem = f"{row.origin + ': ' if row else ''}{cited} could mean any of several files"
            raise BadInput(problem, "Write one of these.", matches)
        return next(iter(matches), None)

    def namesakes(self, cited: str) -> list[str]:
        """Return the files that have a cited path's file name, in whatever folder."""
        file_name = _parts(cited)[-1]
        return self._by_file_name.get(file_name) or self._by_stem.get(file_name, [])

    def _fit(self, cited: Parts, real: Parts) -> tuple[int, bool] | None:
        """Rate how well cited folders fit real ones: how many agree, and whether that is all."""
        shared = min(len(cited), len(real))
        if cited[len(cited) - shared :] != real[len(real) - shared :]:
            return None
        if any(cited[start:] in self._folders for start in range(len(cited) - len(real))):
            return None  # it names another of our folders, which has no such file
        return shared, len(cited) == len(real)


def _parts(path: str) -> Parts:
    """Split a folded path. The folder documents/, where a pool lies, is no part of it."""
    parts = tuple(part for part in names.folded(path).split("/") if part not in ("", "."))
    for root in (("documents",), ("data", "documents")):
        if parts[: len(root)] == root and len(parts) > len(root):
            return parts[len(root) :]
    return parts or ("",)
