"""The end of a measuring command: its report, its files, and how to go on."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from threadbench._errors import InputError, NeedsLoad, unknown
from threadbench._records import files, result_file
from threadbench._records.schema import Document
from threadbench._report import formats
from threadbench._report.page import Screen
from threadbench._report.progress import Progress
from threadbench._secrets import masked
from threadbench._settings.ranges import assignments
from threadbench._studies.recorder import Recorder
from threadbench._studies.study import Study
from threadbench._workloads.service import load_flags


@dataclass(frozen=True)
class ExitOutcome:
    """How a measuring command came to its end."""

    dry_run: bool
    interrupted: bool
    lost: bool = False  # a Slurm job ended before it was done
    running: Sequence[str] = ()  # the Slurm jobs that go on

    def status(self, failed: bool) -> int:
        return 130 if self.interrupted else int(failed or self.lost)


def run(study: Study, dry_run: bool, on: str | None, slurm: list[str] | None) -> ExitOutcome:
    if on not in (None, "slurm"):
        raise unknown("place to run on", on, ["slurm"])
    if slurm and not on:
        raise InputError("--slurm describes the jobs of --on slurm: give that too")
    jobs = None
    interrupted = False
    if on:
        from threadbench._records.cluster import Cluster
        from threadbench._slurm.jobs import OnSlurm

        jobs = OnSlurm(study, Cluster.parse({**study.slurm, **assignments(slurm or (), "--slurm")}))
    try:
        (jobs or study).run(Progress(), dry_run)
    except KeyboardInterrupt:
        interrupted = True
    except NeedsLoad as error:
        given = masked(sys.argv[1:])
        at = given.index("--")
        words = ["threadbench", *given[:at], *load_flags(error.port), *given[at:]]
        raise InputError(f"{error}. Put your own request into: {shlex.join(words)}") from None
    if study.recorder.saved and not dry_run:
        study.recorder.save()
    if jobs:
        return ExitOutcome(dry_run, interrupted, jobs.lost, jobs.running)
    return ExitOutcome(dry_run, interrupted)


def _continuation(recorder: Recorder, changes: Mapping[str, str]) -> str:
    """Return the user's command line, made to resume from its result with some flags changed."""
    given = masked(sys.argv[1:])
    at = given.index("--") if "--" in given else len(given)
    ours = [
        word
        for before, word in pairwise(["", *given[:at]])
        if before not in changes and word.partition("=")[0] not in changes
    ]
    ours += [word for change in changes.items() for word in change]
    if not any(word == "--out" or word.startswith("--out=") for word in ours):
        ours += ["--out", str(recorder.path)]
    ours += [] if "--resume" in ours else ["--resume"]
    return shlex.join(["threadbench", *ours, *given[at:]])


def path_beside(recorder: Recorder, suffix: str) -> Path:
    """Return the path for a picture or page beside a saved result.

    An existing file is replaced only if the same run wrote it before it was resumed.
    """
    path = recorder.destination().with_suffix(suffix)
    began = datetime.fromisoformat(recorder.document.created).timestamp()
    is_ours = (
        recorder.resumed
        and path != recorder.path
        and path.exists()
        and path.stat().st_mtime >= began
    )
    return path if is_ours else files.unused(path)


def draw(recorder: Recorder) -> Path | None:
    """Save a picture beside the result, if anything was measured."""
    from threadbench._report.plots import figure

    if recorder.path is None or not any(row.status == "ok" for row in recorder.document.rows):
        return None
    path = path_beside(recorder, ".png")
    figure.save(recorder.document, path)
    return path


def failed(document: Document) -> bool:
    return any(row.status == "failed" for row in document.rows)


def _closing(
    recorder: Recorder,
    ending: ExitOutcome,
    beside: object,
    advice: str | None,
    further: Mapping[str, str] | None,
) -> list[str]:
    """Return the closing lines, which say where the result is and how to continue."""
    document = recorder.document
    lines = []
    if recorder.saved and not ending.dry_run:
        lines.append(f"Saved {recorder.path}{f' and {beside}' if beside else ''}.")
        is_unfinished = not document.complete and (document.missing or not failed(document))
        if is_unfinished or further is not None:
            lines.append(f"To continue: {_continuation(recorder, further or {})}")
    if advice:
        lines.append(advice)
    if jobs := " ".join(ending.running):
        lines.append(f"Still queued or running: {jobs}. To cancel them: scancel {jobs}")
    return lines


def show(
    recorder: Recorder,
    ending: ExitOutcome,
    as_json: bool,
    *,
    format: str | None = None,
    beside: object = None,
    advice: str | None = None,
    further: Mapping[str, str] | None = None,
) -> None:
    """Print a run's result and its closing lines.

    The closing lines go to standard error, unless the result is for a person to read. ``beside`` is
    what was saved with the result. With ``further``, the run is worth continuing even if it is
    complete, with these flags.
    """
    document = recorder.document
    if as_json:
        sys.stdout.buffer.write(result_file.encode(document))
    elif ending.dry_run and not failed(document):
        return  # the plan has been shown
    elif format:
        sys.stdout.write(formats.report({"": document}, format))
    else:
        width = shutil.get_terminal_size((100, 24)).columns
        colour = sys.stdout.isatty() and "NO_COLOR" not in os.environ
        print(formats.on_screen(document, Screen(width, colour)))
    for_person = not as_json and format in (None, "table")
    for line in _closing(recorder, ending, beside, advice, further):
        print(line, file=sys.stdout if for_person else sys.stderr)
