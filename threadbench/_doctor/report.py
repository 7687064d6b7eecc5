"""The doctor's findings as text and as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence

from threadbench._doctor.diagnosis import ProgramFacts
from threadbench._doctor.finding import Finding
from threadbench._doctor.findings.models import KNOBS_FOR
from threadbench._report import text
from threadbench._report.page import Block, Code, Page, Section, Table
from threadbench._report.writers import plain

_SHOWN_SHARE = 0.005


def _watched(facts: ProgramFacts) -> list[str]:
    processes = "1 process" if facts.processes == 1 else f"{facts.processes} processes"
    share = facts.throttled_share
    throttled = f", throttled in {share:.0%} of periods" if share else ""
    return [
        f"Watched {processes} for {facts.seconds:.1f} s: {facts.mean_runnable:.1f} runnable"
        " threads on average, on a budget of"
        f" {text.plural(facts.cpu_budget, 'CPU')}{throttled}.",
        f"{facts.involuntary_switches:,} involuntary switches,"
        f" {facts.page_faults:,} page faults."
        f" Pools loaded: {', '.join(facts.pools) or 'none'}.",
        *["That was too short to judge its threads."] * facts.too_short,
    ]


def _torch_time(facts: ProgramFacts) -> list[Section]:
    if not facts.torch_seconds:
        return []
    total = sum(facts.torch_seconds.values())
    knobs = {} if facts.on_gpu else KNOBS_FOR
    lines = [
        [activity, f"{seconds / total:.0%}", knobs.get(activity, "")]
        for activity, seconds in facts.torch_seconds.items()
        if seconds >= _SHOWN_SHARE * total
    ]
    heading = [f"the {text.seconds(total, 2)} of its steps", "share", "knobs to try"]
    blocks: list[Block] = [Table(heading, lines, {0, 2})]
    if facts.fault_seconds >= _SHOWN_SHARE * total:
        faults = text.seconds(facts.fault_seconds, 2)
        blocks.append(f"Page faults that heap=keep would spare took about {faults} of CPU time.")
    return [Section("", [*blocks, *filter(None, [facts.precision])])]


def _section(number: int, finding: Finding) -> Section:
    lines = [f" Evidence: {finding.evidence}", f" Fix:      {finding.fix}"]
    lines += [f" Or:       {finding.otherwise}"] if finding.otherwise else []
    return Section("", [f"{number}. {finding.title}", Code(lines)])


def as_text(findings: Sequence[Finding], facts: ProgramFacts | None = None) -> str:
    verdict = text.plural(len(findings), "finding") if findings else "nothing found"
    sections = [_section(number, finding) for number, finding in enumerate(findings, 1)]
    sections[:0] = _torch_time(facts) if facts else []
    if findings and facts:
        advice = f"To measure what a fix gives, and keep the best: {facts.tune}"
        sections.append(Section("", [advice]))
    return plain.write(
        Page(f"threadbench doctor: {verdict}.", sections, _watched(facts) if facts else ())
    )


def as_json(findings: Sequence[Finding], facts: ProgramFacts | None = None) -> str:
    return json.dumps(
        {"findings": [vars(each) for each in findings], "program": facts and vars(facts)}, indent=2
    )
