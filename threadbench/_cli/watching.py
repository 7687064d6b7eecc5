"""``threadbench doctor -- COMMAND``."""

from __future__ import annotations

import sys

from threadbench._measure.foreground import Foreground


def watch(argv: list[str], as_json: bool) -> int:
    program = Foreground(argv, output_to_stderr=as_json)
    # These load while the program starts, not before.
    from threadbench._measure.observer import observe
    from threadbench._report import findings
    from threadbench._studies import doctor_program

    seen = observe(program)
    found, facts = doctor_program.check(seen), doctor_program.facts(seen)
    if as_json:
        print(findings.as_json(found, facts), flush=True)
    else:
        print(f"\n{findings.as_text(found, facts)}", file=sys.stderr, flush=True)
    return program.exit_status()
