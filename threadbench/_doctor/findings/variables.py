"""The doctor's checks of environment variables: invalid, misspelled or at odds with each other."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Mapping

from threadbench._doctor.finding import Finding
from threadbench._runtimes.catalogue import RUNTIMES

_SYNTAX = {name: each for runtime in RUNTIMES for name, each in runtime.syntax.items()}
_CHECKED = {name: each for name, each in _SYNTAX.items() if each}


def _invalid(environ: Mapping[str, str]) -> Iterator[Finding]:
    for name, value in environ.items():
        if name in _CHECKED:
            pattern, wanted = _CHECKED[name]
            if not re.fullmatch(pattern, value.strip()[:200], re.IGNORECASE):
                evidence = f"it is {value!r}, and must be {wanted}"
                yield Finding(
                    "invalid-variable", f"{name} has an invalid value", evidence, f"unset {name}"
                )
        elif name not in _SYNTAX and "THREAD" in name:
            for meant in difflib.get_close_matches(name, _CHECKED, n=1, cutoff=0.92):
                fix = f'export {meant}="${name}"; unset {name}'
                yield Finding(
                    "invalid-variable",
                    f"{name} is misspelled",
                    f"no runtime reads it; they read {meant}",
                    fix,
                )


def _contradictions(environ: Mapping[str, str], libraries: Collection[str]) -> Iterator[Finding]:
    for runtime in RUNTIMES:
        for winner, loser, follower in runtime.conflicts(environ, libraries):
            evidence = (
                f"{loser}={environ[loser]}, but {follower} follows {winner}={environ[winner]}"
            )
            yield Finding(
                "contradiction", f"{winner} overrules {loser}", evidence, f"unset {winner}"
            )
    intel = any(name.startswith(("libiomp", "libomp", "mkl")) for name in libraries)
    if "KMP_AFFINITY" in environ and "torch" in libraries and not intel:
        evidence = "no Intel or LLVM OpenMP is loaded, and torch's GNU OpenMP does not read KMP_*"
        yield Finding(
            "contradiction",
            "KMP_AFFINITY has no effect",
            evidence,
            "unset KMP_AFFINITY",
            "with tb.limit(affinity='compact'): ...",
        )


def check(environ: Mapping[str, str], libraries: Collection[str]) -> list[Finding]:
    return [*_invalid(environ), *_contradictions(environ, libraries)]
