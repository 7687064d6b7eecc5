"""A study as a job array. Each job saves its own part, and the parts are merged as they grow.

The folder beside the result holds the parts, the logs and the job ids, so a later run can collect
them. A job that is started again, here or by Slurm, leaves out what its earlier attempts finished.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from threadbench._errors import InputError
from threadbench._measure.group import last_words, tail
from threadbench._records import files, result_file
from threadbench._records.cluster import Cluster
from threadbench._records.schema import Document, Missing
from threadbench._report import text
from threadbench._report.progress import Progress
from threadbench._slurm import merging, submitter
from threadbench._studies.study import Part, Study, point_key

JOBS = 8
SEARCH_JOBS = 4
MINUTES = 60
_SPARE_MINUTES = 5
_POLL_SECONDS = 1.0, 30.0  # at first, and after a long wait


def _attempts(folder: Path, index: int) -> list[Document]:
    return [result_file.read(path) for path in sorted(folder.glob(f"part-{index}-*.json"))]


def _out_of_time(*_: object) -> NoReturn:
    """Handle Slurm's warning that a job's time is nearly up, by interrupting the study.

    The ``***`` in the logged line marks it as the reason that the job ended, as in Slurm's own
    messages.
    """
    os.write(2, b"*** it ran out of time, which --slurm time sets ***\n")
    raise KeyboardInterrupt


@dataclass(frozen=True)
class _PartJob:
    """What one Slurm job runs: its part of the study."""

    study: Study
    part: Part

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # cancelled or pre-empted
        signal.signal(signal.SIGUSR2, _out_of_time)
        study = self.study
        part = self.part
        earlier = _attempts(part.folder, part.index)
        rows = [
            row for each in map(merging.without_interrupted_point, earlier) for row in each.rows
        ]
        done = {row.id for row in rows}
        if study.recorder.document.kind == "compare":  # which samples on until a row is sure
            done = {r.id for r in rows if not (r.speedup and r.speedup.verdict == "unsure")}
        done |= {point_key(row.params, row.phase) for row in rows}
        out = part.folder / f"part-{part.index}-{len(earlier):04}.json"
        try:
            study.become(replace(part, done=frozenset(done)), out)
            study.run(Progress(), dry_run=False)
        except InputError as error:
            (part.folder / f"part-{part.index}.refused").write_text(str(error))
        except KeyboardInterrupt:
            if study.recorder.saved:
                study.recorder.save()


class OnSlurm:
    """Runs a study as a Slurm job array, in place of the study's own ``run``."""

    def __init__(self, study: Study, cluster: Cluster) -> None:
        self._study = study
        self._cluster = cluster
        self._is_tune = study.recorder.document.kind == "tune"
        budget = study.request.budget
        minutes = cluster.time or (math.ceil(budget / 60) + _SPARE_MINUTES if budget else MINUTES)
        self._submitter = submitter.Submitter(cluster, minutes, study.nodes())
        self._ids: list[str | None] = []
        self.running: list[str] = []
        self.lost = False  # a job ended before its part was done

    def run(self, progress: Progress, dry_run: bool) -> None:
        study = self._study
        recorder = self._study.recorder
        if not dry_run:
            self._submitter.check(Path.cwd())
        recorder.on_cluster = True
        count = study.parts(self._cluster.jobs or (SEARCH_JOBS if self._is_tune else JOBS))
        if recorder.document.complete:
            return
        self._folder = Path(os.path.abspath(recorder.destination().with_suffix(".slurm")))
        script = self._submitter.script(self._folder, count)
        if dry_run:
            print(script)
            return
        self._open(count)
        self._submit(progress)
        started = time.monotonic()
        with progress:
            while self._collect() and self._cluster.wait:
                rows = text.plural(len(recorder.document.rows), "row")
                progress.doing(f"{text.plural(len(self.running), 'job')} to go, {rows} so far")
                first, last = _POLL_SECONDS
                time.sleep(min(last, first + (time.monotonic() - started) / 30))

    def _open(self, count: int) -> None:
        recorder = self._study.recorder
        listed = self._folder / "jobs.json"
        if self._folder.exists() and not recorder.resumed:
            raise InputError(f"{self._folder} holds another run's jobs: name another result file")
        self._ids = [None] * (count + self._is_tune)
        if listed.exists():
            try:
                self._ids = list(json.loads(listed.read_bytes()))
            except (ValueError, TypeError):
                raise InputError(f"{listed} is damaged, so the jobs cannot be found") from None
        elif recorder.document.rows:
            raise InputError(f"cannot resume {recorder.path}: its folder {self._folder} is gone")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._note_ids()
        self._merge()

    def _note_ids(self) -> None:
        files.write(self._folder / "jobs.json", json.dumps(self._ids).encode())

    def _is_done(self, index: int) -> bool:
        return any(each.complete for each in _attempts(self._folder, index)[-1:])

    def _submit(self, progress: Progress) -> None:
        """Submit the parts that are neither done nor queued.

        A tune's last part, the confirmation, waits for the others.
        """
        queued = submitter.queued()
        count = len(self._ids) - self._is_tune
        for indices in (range(count), range(count, len(self._ids))):
            due = [at for at in indices if self._ids[at] not in queued and not self._is_done(at)]
            if self._is_tune and self._is_done(count):
                break
            for at in due:
                (self._folder / f"part-{at}.refused").unlink(missing_ok=True)
            after = [each for each in self._ids[: indices.start] if each and each in queued]
            jobs = [_PartJob(self._study, Part(at, count, self._folder)) for at in due]
            for at, job_id in zip(
                due, self._submitter.submit(self._folder, jobs, after), strict=True
            ):
                self._ids[at] = job_id
                queued.add(job_id)
            self._note_ids()
            self.running = [each for each in self._ids if each and each in queued]
            if due:
                progress.say(f"Submitted {' '.join(str(self._ids[at]) for at in due)}.")
        progress.say(f"The logs are in {self._folder}. You may log out, and collect with --resume.")

    def _merge(self) -> list[int]:
        """Merge and save the jobs' results so far, and return the parts that are not done."""
        recorder = self._study.recorder
        attempts = [_attempts(self._folder, index) for index in range(len(self._ids))]
        waiting = [at for at, own in enumerate(attempts) if not (own and own[-1].complete)]
        if self._is_tune:
            searches = [each for own in attempts[:-1] for each in own]
            final = next(reversed(attempts[-1]), None)
            recorder.put_others(merging.merged_tuning(recorder.document, searches, final))
            waiting = waiting if len(attempts) - 1 in waiting else []
        else:
            parts = [
                each if each is own[-1] else merging.without_interrupted_point(each)
                for own in attempts
                for each in own
            ]
            recorder.put_others(merging.merged(recorder.document, parts))
            missing = [
                each
                for at in waiting
                for each in (attempts[at][-1].missing if attempts[at] else [])
                or [Missing({}, "all", workload=f"job {self._ids[at] or at + 1}")]
            ]
            recorder.expect(missing)
        recorder.finish(not waiting)
        recorder.save()
        return waiting

    def _collect(self) -> bool:
        """Merge the results so far, and return whether any job is still in the queue."""
        queued = submitter.queued()  # first, or a job that ends in between would look lost
        self.running = [each for each in self._ids if each and each in queued]
        waiting = self._merge()
        for path in self._folder.glob("part-*.refused") if not self.running else ():
            raise InputError(path.read_text())
        for at in waiting:
            if self._ids[at] not in queued:
                self.lost = not self._study.request.budget
                problem = f"Job {self._ids[at]} ended before it was done{self._last_words(at)}"
                self._study.recorder.warn(problem)
        return bool(self.running)

    def _last_words(self, index: int) -> str:
        with (
            contextlib.suppress(OSError),
            (self._folder / f"{self._ids[index]}_0_log.out").open("rb") as log,
        ):
            lines = [
                line
                for line in tail(log, 1 << 16).splitlines()
                if not line.startswith(("submitit INFO", "submitit WARNING"))
            ]
            return last_words("\n".join([line for line in lines if "***" in line] or lines))
        return "."
