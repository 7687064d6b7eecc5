"""The end of a measuring command: its report, its files, and how to go on."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Callable

from threadbench._records import result_file
from threadbench._records.schema import Document
from threadbench._report import formats
from threadbench._report.summary import summary
from threadbench._studies.recorder import Recorder
from threadbench._workloads.command import masked


def was_interrupted(run: Callable[[], object]) -> bool:
    try:
        run()
    except KeyboardInterrupt:
        return True
    return False


def continuation(recorder: Recorder) -> str:
    """The command line that was given, made to go on from its result."""
    given = masked(sys.argv[1:])
    at = given.index("--") if "--" in given else len(given)
    ours = given[:at]
    if not any(word == "--out" or word.startswith("--out=") for word in ours):
        ours += ["--out", str(recorder.path)]
    ours += [] if "--resume" in ours else ["--resume"]
    return shlex.join(["threadbench", *ours, *given[at:]])


def saved(recorder: Recorder) -> list[str]:
    """Save a run that has begun, and say where it is and how to go on."""
    if not recorder.saved:
        return []
    recorder.save()
    rest = [] if recorder.document.complete else [f"To continue: {continuation(recorder)}"]
    return [f"Saved {recorder.path}.", *rest]


def failed(document: Document) -> bool:
    return any(row.status == "failed" for row in document.rows)


def show(document: Document, as_json: bool, closing: list[str], format: str | None = None) -> None:
    """Standard output has nothing but the result, unless that is for a person to read."""
    for_person = not as_json and format in (None, "table")
    if as_json:
        sys.stdout.buffer.write(result_file.encode(document))
    elif format:
        sys.stdout.buffer.write(formats.report({"": document}, format).encode(errors="replace"))
    else:
        width = shutil.get_terminal_size((100, 24)).columns
        print(summary(document, width, sys.stdout.isatty() and "NO_COLOR" not in os.environ))
    for line in closing:
        print(line, file=sys.stdout if for_person else sys.stderr)
