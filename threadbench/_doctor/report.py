"""The doctor's findings as text and as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from threadbench._doctor.finding import Finding
from threadbench._report import text
from threadbench._report.page import Code, Page, Section
from threadbench._report.writers import plain


def _watched(facts: dict[str, Any]) -> list[str]:
    processes = "1 process" if facts["processes"] == 1 else f"{facts['processes']} processes"
    share = facts["throttled_share"]
    throttled = f", throttled in {share:.0%} of periods" if share else ""
    return [
        f"Watched {processes} for {facts['seconds']:.1f} s: {facts['mean_runnable']:.1f} runnable"
        " threads on average, on a budget of"
        f" {text.plural(facts['cpu_budget'], 'CPU')}{throttled}.",
        f"{facts['involuntary_switches']:,} involuntary switches,"
        f" {facts['page_faults']:,} page faults."
        f" Pools loaded: {', '.join(facts['pools']) or 'none'}.",
        *["That was too short to judge its threads."] * facts["too_short"],
    ]


def _section(number: int, finding: Finding) -> Section:
    lines = [f" Evidence: {finding.evidence}", f" Fix:      {finding.fix}"]
    lines += [f" Or:       {finding.otherwise}"] if finding.otherwise else []
    return Section("", [f"{number}. {finding.title}", Code(lines)])


def as_text(findings: Sequence[Finding], facts: dict[str, Any] | None = None) -> str:
    verdict = text.plural(len(findings), "finding") if findings else "nothing found"
    sections = [_section(number, finding) for number, finding in enumerate(findings, 1)]
    if findings and facts:
        advice = "To measure what a fix gives, and keep the best: threadbench tune -- COMMAND"
        sections.append(Section("", [advice]))
    return plain.write(
        Page(f"threadbench doctor: {verdict}.", sections, _watched(facts) if facts else ())
    )


def as_json(findings: Sequence[Finding], facts: dict[str, Any] | None = None) -> str:
    return json.dumps({"findings": [vars(each) for each in findings], "program": facts}, indent=2)
