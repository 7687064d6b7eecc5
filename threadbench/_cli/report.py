"""``threadbench report``."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from threadbench._cli.options import option
from threadbench._errors import InputError


def command(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULT", help="Result files, or a folder for history.")
    ],
    name: Annotated[
        str | None,
        option("--format", "table|markdown|csv|html", "By default a table, or what --out ends in."),
    ] = None,
    out: Annotated[Path | None, option("--out", "FILE", "Write it here, not to stdout.")] = None,
) -> None:
    """Show results as a table, Markdown, CSV, HTML or history."""
    from threadbench._records import files, folder, result_file
    from threadbench._records.schema import Document
    from threadbench._report import formats, text

    if out and out.suffix.lower() not in formats.SUFFIXES and (out.exists() or not name):
        raise InputError(f"cannot write a report to {out}: use {', '.join(formats.SUFFIXES)}")
    name = formats.checked(name or (formats.SUFFIXES[out.suffix.lower()] if out else "table"))
    if out is None and name == "html" and sys.stdout.isatty():
        out = files.unused(Path("report.html"))
    if out:
        files.check_writable(out)
    if out and out.exists() and any(path.exists() and out.samefile(path) for path in results):
        raise InputError(f"{out} is one of the results: name another file")
    documents = dict[str, Document]()
    problems = []
    for path in results:
        if path.is_dir():
            in_folder, damaged = folder.read(path)
            documents |= in_folder
            problems += damaged
        else:
            documents[str(path)] = result_file.read(path)
    if any(path.is_dir() for path in results):
        written = formats.over_time(documents, problems, name)
    else:
        written = formats.report(documents, name)
    for problem in problems if out or name != "table" else ():
        print(f"threadbench: skipped: {text.one_line(problem)}", file=sys.stderr)
    if out:
        files.write(out, written.encode(errors="backslashreplace"))
        print(f"Saved {out}.")
    else:
        sys.stdout.write(written)
