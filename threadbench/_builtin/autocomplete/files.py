"""The queries that are read, and the table of suggestions that is written."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from threadbench._errors import InputError
from threadbench._records import files
from threadbench._records.cells import as_text

MAX_QUERIES = 10_000
MAX_BYTES = 16 << 20
_RUN = ("model", "backend", "device", "beams", "tokens")
COLUMNS = (
    "query",
    "suggestions",
    "model_seconds",
    "search_seconds",
    "steps",
    "total_seconds",
    *_RUN,
)
_OWN_QUERIES = (
    "how do I",
    "best way to cook",
    "the weather in Lisbon",
    "why is my training",
    "train times from",
    "what is the capital of",
    "cheap flights",
    "a short history of the",
)


def read_queries(path: str) -> dict[str, str]:
    """Return the queries in a file, keyed by file and line, or built-in ones with no ``path``."""
    if not path:
        return {f"query {number}": query for number, query in enumerate(_OWN_QUERIES, 1)}
    # str.splitlines would also cut at characters that some scripts use inside a line.
    lines = re.split(r"\r\n|\r|\n", files.read_text(path, "a file of queries", MAX_BYTES))
    queries = {f"{path}, line {n}": line.strip() for n, line in enumerate(lines, 1) if line.strip()}
    if not 0 < len(queries) <= MAX_QUERIES:
        raise InputError(f"{path} has {len(queries):,} queries: it needs 1 to {MAX_QUERIES:,}")
    return queries


def _existing(path: str) -> list[list[str]]:
    if not Path(path).exists():
        return []
    text = files.read_text(path, "a table of suggestions", 16 * MAX_BYTES)
    if text and not text.startswith("\t".join(COLUMNS)):
        raise InputError(f"{path} exists and is not a table of suggestions: set another tsv")
    return list(csv.reader(io.StringIO(text), csv.excel_tab))[1:]


def check_table(path: str) -> None:
    files.check_writable(path)
    _existing(path)


def write_table(path: str, lines: Sequence[Sequence[object]], run: Sequence[object]) -> None:
    """Write one run's suggestions into the table.

    ``run`` has the values of the last columns. Lines from other runs are kept, so that a sweep
    fills one file.
    """
    marks = [str(as_text(each)) for each in run]
    buffer = io.StringIO()
    writer = csv.writer(buffer, csv.excel_tab, lineterminator="\n")
    writer.writerows([COLUMNS, *(old for old in _existing(path) if old[-len(_RUN) :] != marks)])
    writer.writerows([*map(as_text, line), *marks] for line in lines)
    files.write(path, buffer.getvalue().encode())
