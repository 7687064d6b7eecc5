"""A run's result while it grows: where it is saved, and picking an earlier run up again."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from threadbench._errors import InputError, shown
from threadbench._machine.identity import Gpu, Machine
from threadbench._records import claims, files, result_file
from threadbench._records.environment import local_environment
from threadbench._records.schema import Breakdown, Document, Missing, Row, Trial, Tuning
from threadbench._records.verdicts import judged_together
from threadbench._runtimes.catalogue import RUNTIMES
from threadbench._runtimes.reading import PoolInfo
from threadbench._secrets import hidden
from threadbench._settings.catalogue import RESERVED
from threadbench._settings.values import Params

SET_UP = "set-up"
# The first release, whose results name no kernels, did not record these variables.
_RECORDED_LATER = {
    name
    for runtime in RUNTIMES
    if runtime.knob and runtime.knob not in RESERVED
    for name in (*runtime.count_variables, runtime.variables)
}


class Recorder:
    """Holds a run's result as it grows, and is the only thing that changes or saves it.

    The result is saved in ``out``, the user's file. Without one it is saved in ``default``,
    numbered so that no file is replaced.
    """

    def __init__(
        self, kind: str, out: files.StrPath | None, resume: bool, default: Path | None = None
    ) -> None:
        self.path = None if out is None else Path(out).expanduser()
        self.resumed = self.saved = self.on_cluster = False
        self._default = default
        self._resume = resume
        if resume and not (self.path or default):
            raise InputError("resume needs out, the file that the earlier run was saved in")
        if place := self.path or default:
            files.check_writable(place)
        if self.path and not (resume and self.path.exists()):
            result_file.check_name(self.path)
        if self.path:
            self._claim(self.path)
        try:
            if self.path and self.path.exists() and self.path.stat().st_size and not resume:
                raise InputError(
                    f"{self.path} exists: add --resume to continue it, or name another file"
                )
            self._earlier = {path: result_file.read(path) for path in self._candidates()}
        except InputError:
            self.close()
            raise
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.document = Document(kind=kind, created=now, environments={"e1": local_environment()})

    def _claim(self, path: Path) -> None:
        claims.claim(path, id(self))
        weakref.finalize(self, claims.release, id(self))

    def close(self) -> None:
        """Release the claim on the result's file, so that another run can save there."""
        claims.release(id(self))

    def _change(self, **fields: Any) -> None:
        self.document = replace(self.document, **fields)

    def _candidates(self) -> list[Path]:
        if not self._resume:
            return []
        if self.path:
            return [self.path] if self.path.exists() and self.path.stat().st_size else []
        assert self._default is not None
        names = (files.numbered(self._default, number) for number in count(1))
        return list(takewhile(Path.exists, names))[::-1]

    def begin(self, request: dict[str, Any]) -> None:
        """Record the request. When resuming, load the newest saved run of the same request."""
        request = request | {"on": "slurm" if self.on_cluster else None}
        self._change(request=msgspec.json.decode(result_file.encode(request)))
        objections = {path: self._objection(old) for path, old in self._earlier.items()}
        for path, objection in objections.items():
            if objection is None:
                self._claim(path)
                self.path = path
                self.document = self._earlier[path]
                self.resumed = self.saved = True
                if not self.document.complete:
                    self._change(
                        warnings=[], rows=[r for r in self.document.rows if r.phase != SET_UP]
                    )
                return
        for path, objection in objections.items():
            raise InputError(f"cannot resume {path}: {objection}")

    def _objection(self, old: Document) -> str | None:
        new = self.document
        if old.kind != new.kind:
            return f"it is not the result of a {new.kind}"
        for key, value in new.request.items():
            if (was := old.request.get(key)) != value:
                if key == "fingerprint":
                    return "the workload's file has changed since"
                if key == "on":
                    return f"it ran {'on Slurm: add' if was else 'here: leave out'} --on slurm"
                return f"it was another request: {key} was {shown(was)}, is {shown(value)}"
        if self.on_cluster:  # where each row has its own machine
            return None
        if "e1" not in old.environments:
            return "it does not say where it was measured"
        then = old.environments["e1"]
        now = new.environments["e1"]
        if differences := then.machine.differences(now.machine):
            return f"it was measured on another machine: {', '.join(differences)}"
        # A run may resume on a newer threadbench or OS. Other libraries or variables change stock.
        before = then.software | then.env
        after = now.software | now.env
        unrecorded = _RECORDED_LATER - before.keys() if then.kernels is None else set()
        for name in sorted((before.keys() | after.keys()) - {"threadbench", "os", *unrecorded}):
            if before.get(name) != after.get(name):
                return f"{name} was {before.get(name, 'unset')}, is {after.get(name, 'unset')}"
        return None

    def describe(self, pools: list[PoolInfo], gpus: tuple[Gpu, ...] = ()) -> None:
        """Record the thread pools and GPUs, which only a worker can find, in the environment."""
        known = self.document.environments["e1"]
        machine = dataclasses.replace(known.machine, gpus=gpus)
        here = replace(known, machine=machine, runtimes=pools)
        self._change(environments=self.document.environments | {"e1": here})

    def in_revisions(self, commits: Sequence[str]) -> None:
        """Give each side of a comparison an environment, with its own commit."""
        here = self.document.environments["e1"]
        own = {f"e{n}": replace(here, commit=commit) for n, commit in enumerate(commits, 1)}
        self._change(environments=own)

    @property
    def machine(self) -> Machine:
        return self.document.environments["e1"].machine

    @property
    def pools(self) -> list[PoolInfo]:
        return self.document.environments["e1"].runtimes

    def warn(self, text: str) -> None:
        if (text := hidden(text)) not in self.document.warnings:
            self._change(warnings=[*self.document.warnings, text])

    def new_ids(self) -> Iterator[str]:
        taken = {row.id for row in self.document.rows}
        return (name for number in count(1) if (name := f"r{number}") not in taken)

    def put(self, rows: Sequence[Row]) -> None:
        """Add rows, or replace those with the same ids, and judge all the rows anew."""
        merged = {row.id: row for row in (*self.document.rows, *rows)}
        self.put_judged(judged_together(list(merged.values())))

    def put_judged(self, rows: list[Row]) -> None:
        """Replace all the result's rows with ``rows``, keeping their verdicts as they are."""
        self._change(rows=rows)

    def put_trials(self, trials: Sequence[Trial]) -> None:
        self._change(trials=[*self.document.trials, *trials])

    def put_breakdown(self, breakdown: Breakdown) -> None:
        self._change(breakdowns=[*self.document.breakdowns, breakdown])

    def put_tuning(self, tuning: Tuning, has_won: Callable[[Trial], bool] | None = None) -> None:
        trials = self.document.trials
        marked = [replace(each, winner=has_won(each)) for each in trials] if has_won else trials
        self._change(tuning=tuning, trials=marked)

    def put_others(self, others: Document) -> None:
        """Replace this result's contents with what other runs, such as Slurm jobs, measured."""
        own = self.document
        self.document = replace(others, kind=own.kind, created=own.created, request=own.request)

    def expect(self, missing: list[Missing]) -> None:
        """Record in the result which points are still to be measured."""
        self._change(missing=missing)

    def finish(self, complete: bool = True) -> None:
        """Mark the result as complete, if ``complete`` is true and nothing is missing."""
        self._change(complete=complete and not self.document.missing)

    def reopen(self) -> None:
        self._change(complete=False, warnings=[])

    def put_failure(self, workload: str, params: Params, reason: str) -> None:
        """Record that the workload broke before it could even name its phases."""
        row = Row(
            id=next(self.new_ids()),
            environment="e1",
            workload=workload,
            params=params,
            phase=SET_UP,
            label="stock",
            status="failed",
            reason=reason,
        )
        self.put([row])

    def destination(self) -> Path:
        """Return the result's path, claiming an unused default name if there is no path yet."""
        if self.path is None:
            assert self._default is not None
            self.path = files.unused(self._default, ".png", ".optuna", ".slurm")
            self._claim(self.path)
        return self.path

    def save(self) -> None:
        if self.path or self._default:
            result_file.write(self.destination(), self.document)
            self.saved = True
