"""The public names, signatures and flags. Programs rely on every line of public_surface.txt.

To add to it, run this file, and check that the difference only adds.
"""

import inspect
from pathlib import Path

import typer

import threadbench as tb
from threadbench import kernels
from threadbench._builtin.registry import BUILT_IN, resolve
from threadbench._builtin.suites import SUITES
from threadbench._cli.app import app
from threadbench._records.cluster import KEYS

PINNED = Path(__file__).parents[1] / "public_surface.txt"


def parameters(name, function):
    """A line for each, so that a new one is an addition and any other change is a break."""
    yield name
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"{at}: "
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name}({place}{each.name}{default})"


def surface():
    for prefix, module in (("tb", tb), ("kernels", kernels)):
        for name in sorted(module.__all__):
            found = getattr(module, name)
            yield from (
                [f"{prefix}.{name}"]
                if found is tb.Result
                else parameters(f"{prefix}.{name}", found)
            )
            for member, value in vars(found).items() if inspect.isclass(found) else ():
                if not member.startswith("_") and inspect.isfunction(value):
                    yield from parameters(f"{prefix}.{name}.{member}", value)
                elif not member.startswith("_") and isinstance(value, property):
                    yield f"{prefix}.{name}.{member}"
    for name, command in typer.main.get_command(app).commands.items():
        yield f"threadbench {name}"
        flags = (flag for each in command.params for flag in each.opts if flag.startswith("-"))
        yield from (f"threadbench {name} {flag}" for flag in flags)
    yield from (f"--slurm {key}" for key in KEYS)
    yield from (f"suite {name}" for name in SUITES)
    for name in BUILT_IN:
        declared = inspect.signature(resolve(name).load()).parameters.values()
        yield from (f"workload {name} {each.name}={each.default!r}" for each in declared)


def test_the_public_surface_is_what_was_pinned():
    assert set(surface()) == set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
