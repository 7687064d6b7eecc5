"""The end of a measuring command: its report, its files, and how to go on."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Callable

from threadbench._records import result_file
from threadbench._records.schema import Document
from threadbench._report.summary import summary
from threadbench._studies.recorder import Recorder
from threadbench._workloads.command import masked

_FINISHING_SECONDS = 2.5  # starting up, drawing and printing


def measuring_time(budget: float | None) -> float | None:
    """The part of a budget that is left for measuring."""
    return None if budget is None else budget - min(_FINISHING_SECONDS, budget / 4)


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


def show(document: Document, as_json: bool, closing: list[str]) -> None:
    if as_json:
        sys.stdout.buffer.write(result_file.encode(document))
    else:
        width = shutil.get_terminal_size((100, 24)).columns
        print(summary(document, width, sys.stdout.isatty() and "NO_COLOR" not in os.environ))
    for line in closing:
        print(line, file=sys.stderr if as_json else sys.stdout)
