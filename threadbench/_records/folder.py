"""Reading every result under a folder."""

from __future__ import annotations

import os
from pathlib import Path

from threadbench._errors import InputError
from threadbench._records import result_file
from threadbench._records.schema import Document

MAX_FILES = 50_000


def _json_files(folder: Path) -> list[Path]:
    paths: list[Path] = []
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += (Path(place, n) for n in names if n.lower().endswith(".json") and n[0] != ".")
        if len(paths) > MAX_FILES:
            raise InputError(f"{folder} has too many JSON files: the limit is {MAX_FILES:,}")
    return sorted(path for path in paths if not path.is_fifo())


def read(folder: Path) -> tuple[dict[str, Document], list[str]]:
    """Return a folder's results by path, and an error for each JSON file that is not a result."""
    results = {}
    problems = []
    for path in _json_files(folder):
        try:
            results[str(path)] = result_file.read(path)
        except InputError as error:
            problems.append(str(error))
    if not results:
        raise InputError(
            f"there is no result in {folder}" + "".join(f": {p}" for p in problems[:1])
        )
    return results, problems
