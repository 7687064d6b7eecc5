"""``compare``: judge two targets, settings, git revisions or saved results."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from threadbench._errors import InputError, shown
from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, OutOfTime
from threadbench._measure.turns import Side
from threadbench._records import result_file
from threadbench._records.files import StrPath
from threadbench._records.schema import Document, Missing
from threadbench._report import text
from threadbench._report.progress import Progress
from threadbench._stats.ratios import THRESHOLD
from threadbench._studies.benchmarks import CheckedBenchmark, own_keys, with_types
from threadbench._studies.case import Case
from threadbench._studies.compare import doubts
from threadbench._studies.compare.plan import BothSides, ComparePlan, distinct, plan_of
from threadbench._studies.compare.revisions import Revisions
from threadbench._studies.compare.run import CompareRun
from threadbench._studies.compare.saved import compared
from threadbench._studies.compare.sides import Change, Given, cases_of
from threadbench._studies.result import Result, document_of, keeping_partial
from threadbench._studies.study import Request, Study
from threadbench._studies.survey import PoolSurvey

Subject = str | os.PathLike[str] | Callable[..., Any] | Sequence[str] | Result
_TWO_SIDES = "give two targets or results, or one target with --a and --b, or with --git A..B"


def _threshold(given: float | str) -> float:
    share = math.nan
    with contextlib.suppress(ValueError, TypeError):
        share = float(str(given)[:-1]) / 100 if str(given).endswith("%") else float(given)
    if not 0 < share < 1:
        raise InputError(f"threshold {shown(given)} is not allowed: write 5% or 0.05, below 100%")
    return share


def _is_saved(subject: object) -> bool:
    return isinstance(subject, Result) or (
        isinstance(subject, str) and subject.lower().endswith(".json")
    )


class Compare(Study):
    """The study behind ``compare``, which judges two sides on time and memory."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        request: Request,
        *,
        changes: Sequence[Given],
        git: str | None,
        build: str | None,
        both: BothSides,
        threshold: float | str,
    ) -> None:
        subjects = [os.fspath(s) if isinstance(s, os.PathLike) else s for s in subjects]
        self._threshold = _threshold(threshold)
        self._build = build
        self._saved: list[Document] = []
        changed = any(each is not None for each in changes)
        if build and not git:
            raise InputError("--build prepares the revisions of --git: give that too")
        if not 0 < len(subjects) <= 2 or not (len(subjects) == 2 or git or changed):
            raise InputError(f"a comparison has two sides: {_TWO_SIDES}")
        if any(map(_is_saved, subjects)):
            if not all(map(_is_saved, subjects)) or len(subjects) != 2:
                raise InputError("a saved result can be compared only with another saved result")
            if git or changed or both:
                raise InputError("saved results are compared as they are: nothing can be set")
            plan = self._read_saved(subjects)
            request = replace(request, is_command=False)
        else:
            parsed = [Change.parse(each) for each in changes]
            self._revisions = Revisions.parse(git) if git else None
            plan = plan_of(subjects, both, parsed, self._revisions)
        self._shared = plan.shared
        self._sides = plan.sides
        self._labels = plan.labels
        self._planned = False
        self.slurm = plan.slurm
        self._described = plan.described | {
            "sides": plan.labels,
            "threshold": self._threshold,
            "seed": request.seed,
        }
        super().__init__("compare", plan.word, request)

    def nodes(self) -> int:
        return max((benchmark.axes.nodes for pair in self._sides for benchmark in pair), default=0)

    def parts(self, most: int) -> int:
        if self._saved:
            raise InputError("comparing saved results measures nothing: leave out --on slurm")
        self.recorder.begin(self._described)
        with Engine(self._shared[0].target, None, self.request.timeout) as engine:
            for pair in () if self._revisions else self._sides:  # revisions may need a build
                self._typed(engine, pair)
        return min(most, sum(benchmark.axes.size for benchmark in self._shared))

    def _read_saved(self, subjects: Sequence[Any]) -> ComparePlan:
        self._saved = [
            document_of(each) if isinstance(each, Result) else result_file.read(each)
            for each in subjects
        ]
        names = zip(subjects, ("first", "second"), strict=True)
        labels = [each if isinstance(each, str) else word for each, word in names]
        return ComparePlan("saved", {"saved": True}, [], [], distinct(labels))

    def run(self, progress: Progress, dry_run: bool) -> None:
        recorder = self.recorder
        request = self.request
        recorder.begin(self._described)
        if self._saved:
            recorder.put_others(compared(self._saved, self._labels, self._threshold))
        else:
            recorder.reopen()
            engine = Engine(self._shared[0].target, request.budget, request.timeout)
            with progress, contextlib.ExitStack() as stack:
                progress.doing("loading both sides")
                self._check_out(stack)
                with engine, contextlib.suppress(OutOfTime):
                    self._measure(engine, progress, dry_run)
            self._conclude(dry_run)
        if not dry_run:
            recorder.save()

    def _check_out(self, stack: contextlib.ExitStack) -> None:
        if self._revisions is None:
            return
        targets = [benchmark.target for pair in self._sides for benchmark in pair]
        checkouts = stack.enter_context(self._revisions.checked_out(targets, self._build))
        self._sides = [
            [
                replace(e, target=e.target.in_checkout(c))
                for e, c in zip(pair, checkouts, strict=True)
            ]
            for pair in self._sides
        ]
        for warning in self._revisions.warnings():
            self.recorder.warn(warning)

    def _typed(
        self, engine: Engine, pair: list[CheckedBenchmark]
    ) -> list[CheckedBenchmark] | Side | None:
        """Return both sides of a benchmark, with their parameters checked.

        In a suite, one revision may be unable to load the benchmark. The result is then None for
        the first revision, and a failed ``Side`` for the second.
        """
        typed = []
        errors = {}
        for at, benchmark in enumerate(pair):
            try:
                typed.append(with_types(engine, benchmark))
            except InputError as error:
                errors[at] = error
        if not errors:
            return typed
        at, problem = next(iter(errors.items()))
        if len(errors) == 2 or self._revisions is None:
            raise problem
        if len(self._sides) == 1:
            raise InputError(f"in {self._labels[at]}: {problem}")
        if at == 0:
            self.recorder.warn(
                f"{pair[0].name} is not compared, as in {self._labels[0]}: {problem}"
            )
            return None
        return Side(self._labels[1], pair[1].stock, error=MeasureError("failed", str(problem)))

    def _measure(self, engine: Engine, progress: Progress, dry_run: bool) -> None:
        recorder = self.recorder
        cases = list[Case]()
        pools = PoolSurvey(engine, recorder)
        typed = [self._typed(engine, pair) for pair in self._sides]
        part = self.request.part
        own = own_keys([benchmark.axes.size for benchmark in self._shared], part)
        for number in own:
            shared = self._shared[number - 1]
            sides = typed[number - 1]
            if isinstance(sides, Side):
                cases.append(Case.broken(f"r{number}", shared.name, [sides]))
            elif sides:
                key = f"r{number}"
                cases += cases_of(engine, recorder, key, shared, sides, self._labels)
                for benchmark in sides:
                    pools.note(benchmark.stock)
        keys = set().union(*own.values())
        done = part.done if part else set()
        cases = [
            case
            for case in cases
            if case.key in keys and not all(case.row_id(p, 1) in done for p in case.info.phases)
        ]
        self._planned = True
        for doubt in doubts.beforehand(cases, recorder.machine.cpu_budget):
            recorder.warn(doubt)
        rows = text.plural(sum(len(case.info.phases) for case in cases), "row")
        progress.say(
            f"Plan: {' against '.join(self._labels)} on {rows}.", *recorder.document.warnings
        )
        if self._revisions:
            recorder.in_revisions(self._revisions.commits)
        if cases:
            run = CompareRun(
                cases, engine, recorder, self.request, progress, pools, self._threshold
            )
            if not dry_run:
                run.run()

    def _conclude(self, dry_run: bool) -> None:
        recorder = self.recorder
        if not (self._planned or recorder.document.rows):
            recorder.expect([Missing({}, "all", workload=each.name) for each in self._shared])
        recorder.finish(not dry_run)
        for doubt in doubts.afterwards(recorder.document):
            recorder.warn(doubt)


def compare(
    first: Subject,
    second: Subject | None = None,
    *,
    a: Given = None,
    b: Given = None,
    git: str | None = None,
    build: str | None = None,
    batch: object = None,
    params: Mapping[str, object] | None = None,
    phase: str | Sequence[str] | None = None,
    backend: str | None = None,
    device: str | None = None,
    filter: str | Sequence[str] = (),
    threshold: float | str = THRESHOLD,
    budget: float | str | None = None,
    timeout: float | str | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    resume: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> Result:
    """Judge the time and peak memory of a second side against a first.

    Give two targets, or two results. Or give one target or suite, with ``a`` and ``b`` or with
    ``git``. Each row is sampled until its verdict is clear, or the time or the pairs run out.

    Args:
        first: A built-in name, ``"file.py:function"``, ``"module:function"``, a function, a
            command as a list, a suite, or a result as a ``Result`` or the path of its JSON file.
        second: The target or result to judge against ``first``.
        a: The first side's knobs and parameters: a ``Settings``, a mapping, text such as
            ``"blas=1,heap=keep"``, or a profile's path. By default the side is stock.
        b: The second side's knobs and parameters, in the same forms as ``a``.
        git: Two revisions to compare, such as ``"main..HEAD"``.
        build: A shell command that prepares each revision of ``git``.
        batch: The batch sizes for both sides: a value, a list, or a range such as ``"1..256"``.
        params: Values of parameters for both sides, by name, in the same forms as ``batch``.
        phase: The phase or phases to measure, such as ``"forward"``. By default, all of them.
        backend: What runs a model on both sides, such as ``"onnxruntime"``. By default, torch.
        device: Where both sides run: ``"cpu"`` (the default), ``"cuda"`` or ``"cuda:N"``.
        filter: Keep only a suite's benchmarks whose names hold this text or match it as a glob.
        threshold: The least change that counts, such as ``0.05`` or ``"5%"``.
        budget: The time to end within, as seconds or as text such as ``"5m"``.
        timeout: How long a worker may go without answering before it counts as hung.
        seed: The seed for the order of turns.
        out: A JSON file in which the result is saved as it grows.
        resume: Whether to go on sampling the unsure rows of the result in ``out``.
        dry_run: Whether to show the plan and stop.
        progress: Whether to print progress to standard error.

    Returns:
        A ``Result``, in which a speedup is the first side's time divided by the second's.

    Example:
        >>> import threadbench as tb
        >>> result = tb.compare(
        ...     lambda: sum(range(2000)), lambda: sum(range(1000)), budget=3, progress=False
        ... )
        >>> result.to_dict()["kind"]
        'compare'
    """
    given = {name: value for name, value in (params or {}).items() if value is not None}
    if batch is not None:
        given["batch"] = batch
    study = Compare(
        [first] if second is None else [first, second],
        Request.parse(budget, timeout, seed, out, resume),
        changes=(a, b),
        git=git,
        build=build,
        both=BothSides(
            given, (), [filter] if isinstance(filter, str) else filter, phase, backend, device
        ),
        threshold=threshold,
    )
    with keeping_partial(study.recorder, study.default_path):
        study.run(Progress(progress), dry_run)
    return Result(study.recorder.document)
