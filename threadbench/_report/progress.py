"""What a run says on standard error while it works: its plan, a bar, and rows as they finish."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from threadbench._machine import other_load
from threadbench._machine.budget import allowed_cpus, cpu_budget
from threadbench._records.schema import Document, Row
from threadbench._report import tables, text
from threadbench._settings.values import spell, spell_all

_LONGEST_PLAN = 24
# Other programs spoil the figures once they take this many of our CPUs, and this share of them.
_BUSY_CPUS = 0.6
_BUSY_SHARE = 0.1
_LOG_SECONDS = 60.0  # where there is no terminal for a bar, a line now and then


class Progress:
    """The bar and the lines that a run shows while it works."""

    def __init__(self, enabled: bool = True) -> None:
        self._console = Console(
            stderr=True, quiet=not enabled, force_jupyter=False, highlight=False
        )
        self._started = self._logged = time.monotonic()
        self._doing = ""
        self._has_looked = False
        self._end: float | None = None
        # Redrawing takes CPU time from what is being measured, so it is done seldom.
        self._live = Live(
            console=self._console,
            get_renderable=self._bar,
            refresh_per_second=1,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> Self:
        if self._console.is_terminal and not self._console.quiet:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def _time_left(self) -> str:
        return "" if self._end is None else f"about {text.span(self._end - time.monotonic())} left"

    def _bar(self) -> Table:
        line = Table.grid(padding=(0, 1))
        total = None if self._end is None else self._end - self._started
        bar = ProgressBar(total, time.monotonic() - self._started, width=24)
        line.add_row(bar, self._time_left(), Text(self._doing, no_wrap=True))
        return line

    def say(self, *lines: str) -> None:
        self._logged = time.monotonic()
        self._console.print(
            text.printable("\n".join(lines)), markup=False, emoji=False, soft_wrap=True
        )

    def warn_of_noise(self) -> None:
        """Say, once in a run, if the CPU's governor or another program will spoil the figures."""
        if self._has_looked or self._console.quiet:
            return
        self._has_looked = True
        budget = cpu_budget()
        cpus = allowed_cpus()
        if governor := other_load.scaling_governor(min(cpus)):
            self.say(
                f"The CPU's governor is {governor}, so its clock changes with the load and the"
                " figures will be uneven. `cpupower frequency-set -g performance` holds it steady."
            )
        busy = other_load.busy_cpus(cpus)
        if len(cpus) - busy < budget.count - max(_BUSY_CPUS, _BUSY_SHARE * budget.count):
            self.say(
                f"Other programs are using {busy:.1f} of the {len(cpus)} CPUs. The figures will be"
                " uneven, and will favour fewer threads than an idle machine would."
            )

    def _say_with_time(self, line: str) -> None:
        self.say("  " + "; ".join(filter(None, [line, self._time_left()])))

    def doing(self, what: str, seconds_left: float | None = None) -> None:
        self._doing = text.printable(what)
        if seconds_left is not None:
            self._end = time.monotonic() + seconds_left
        if not self._live.is_started and time.monotonic() - self._logged > _LOG_SECONDS:
            self._say_with_time(what)

    def plan(
        self, document: Document, pairs: Mapping[tuple[str, str], int], seconds: float, room: float
    ) -> None:
        """Print the plan: the forecast time and memory of each point that is still to measure.

        ``pairs`` has the number of pairs planned for each point and phase.
        """
        names = tables.varying(document)
        phases = list(dict.fromkeys(each.phase for each in document.missing))
        if "step" in phases and "backward" in phases:
            phases.remove("backward")  # the same call
        points: dict[str, list[str]] = {}
        for each in document.missing:
            line = points.setdefault(
                repr(each.params),
                [spell(each.params.get(n)) for n in names] + [""] * 3 * len(phases),
            )
            if each.phase in phases:
                at = len(names) + 3 * phases.index(each.phase)
                planned = pairs[repr(each.params), each.phase]
                memory = text.size(each.peak_bytes) if each.peak_bytes else "?"
                line[at : at + 3] = [
                    text.seconds(each.seconds, 2) if each.seconds else "?",
                    f"{memory} (too much)" if (each.peak_bytes or 0) > room else memory,
                    str(planned) if planned else "no time",
                ]
        heading = [
            *names,
            *(cell for phase in phases for cell in (f"{phase}: call", "memory", "pairs")),
        ]
        lines = text.table([heading, *points.values()])
        if len(lines) > _LONGEST_PLAN:
            lines[_LONGEST_PLAN - 3 : -2] = ["..."]
        fitting = (
            each.peak_bytes or 0
            for each in document.missing
            if pairs[repr(each.params), each.phase]
        )
        most = max((peak for peak in fitting if peak <= room), default=0)
        needs = f", and {text.size(most)} of {text.size(room)} free" if most else ""
        self.say(
            f"Plan: about {text.span(seconds)}{needs}. Forecast for the baseline:",
            *(f"  {line}" for line in lines),
        )

    def rows(self, rows: Sequence[Row]) -> None:
        """Print finished rows without their intervals, which later rows may still change."""
        for phase in tables.phases(rows):
            own = [row for row in rows if row.phase == phase]
            cells = [
                f"{row.label} {tables.time(row)}"
                + (f" {text.figures(row.speedup.ratio, 2)}×" if row.speedup else "")
                for row in own
            ]
            where = f"{phase} {spell_all(own[0].params)}".strip()
            self._say_with_time(f"{where}: {', '.join(cells)}")
