"""``threadbench list``."""

from __future__ import annotations

import json
import textwrap
from typing import Annotated

import typer


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print the lists as JSON.")] = False,
) -> None:
    """Show the built-in workloads and the knobs."""
    from threadbench._builtin.registry import BUILT_IN
    from threadbench._report.text import table
    from threadbench._settings.catalogue import KNOBS
    from threadbench._settings.values import spell_all
    from threadbench._workloads.function import Function
    from threadbench._workloads.signature import signature_of

    functions = {
        name: Function(name, home, is_built_in=True).load() for name, home in BUILT_IN.items()
    }
    about = {name: (each.__doc__ or "").partition("\n")[0] for name, each in functions.items()}
    defaults = {
        name: {key: each.default for key, each in signature_of(function).parameters.items()}
        for name, function in functions.items()
    }
    if as_json:
        workloads = [{"name": n, "about": about[n], "params": defaults[n]} for n in functions]
        knobs = [
            {"name": k.name, "kind": k.kind, "values": k.usage, "about": k.help}
            for k in KNOBS.values()
        ]
        print(json.dumps({"workloads": workloads, "knobs": knobs}, indent=2))
        return
    print("Workloads, with their parameters' defaults")
    for name in functions:
        given = spell_all(defaults[name]).replace("=stock", "=None")
        print(
            f"{name:<18} {about[name]}",
            *(" " * 21 + line for line in textwrap.wrap(given, 76)),
            sep="\n",
        )
    print()
    lines = [[knob.name, knob.kind, knob.usage, knob.help] for knob in KNOBS.values()]
    print(*table([["Knob", "Kind", "Values", ""], *lines], left=range(4)), sep="\n")
