"""The doctor's checks of environment variables: invalid, misspelled or at odds with each other."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Mapping

from threadbench._records.finding import Finding
from threadbench._settings.advice import export_line
from threadbench._settings.settings import Settings
from threadbench._settings.variables import thread_variables

_COUNT = r"0*[1-9][0-9]{0,8}"
COUNTS = ("OMP", "MKL", "OPENBLAS", "GOTO", "BLIS", "NUMBA", "NUMEXPR")
_VALID = {
    **{f"{name}_NUM_THREADS": (_COUNT, "a whole number from 1") for name in COUNTS},
    "OMP_NUM_THREADS": (rf"{_COUNT}(\s*,\s*{_COUNT})*", "a whole number from 1"),
    "OMP_THREAD_LIMIT": (_COUNT, "a whole number from 1"),
    "OMP_WAIT_POLICY": ("active|passive", "ACTIVE or PASSIVE"),
    "OMP_DYNAMIC": ("true|false", "true or false"),
    "OMP_PROC_BIND": (
        r"true|false|((master|primary|close|spread)\s*,?\s*)+",
        "true, false, close or spread",
    ),
    "GOMP_SPINCOUNT": ("infinite|infinity|[0-9]+[kmgt]?", "a number or INFINITE"),
    "OPENBLAS_THREAD_TIMEOUT": ("[4-9]|[12][0-9]|30", "a number from 4 to 30"),
}
_NEAR_BUT_REAL = ("OPENBLAS_DEFAULT_NUM_THREADS", "NUMEXPR_MAX_THREADS", "MKL_DOMAIN_NUM_THREADS")


def number(environ: Mapping[str, str], name: str) -> int | None:
    value = environ.get(name, "").partition(",")[0].strip()
    return int(value) if re.fullmatch(_COUNT, value) else None


def _invalid(environ: Mapping[str, str]) -> Iterator[Finding]:
    for name, value in environ.items():
        if name in _VALID:
            pattern, wanted = _VALID[name]
            if not re.fullmatch(pattern, value.strip()[:200], re.IGNORECASE):
                evidence = f"it is {value!r}, and must be {wanted}"
                yield Finding(
                    "invalid-variable", f"{name} has an invalid value", evidence, f"unset {name}"
                )
        elif name not in _NEAR_BUT_REAL and "THREAD" in name:
            for meant in difflib.get_close_matches(name, _VALID, n=1, cutoff=0.92):
                fix = f'export {meant}="${name}"; unset {name}'
                yield Finding(
                    "invalid-variable",
                    f"{name} is misspelled",
                    f"no runtime reads it; they read {meant}",
                    fix,
                )


def _contradictions(environ: Mapping[str, str], libraries: Collection[str]) -> Iterator[Finding]:
    def overruled(winner: str, loser: str, who: str) -> Finding:
        evidence = f"{loser}={environ[loser]}, but {who} follows {winner}={environ[winner]}"
        return Finding("contradiction", f"{winner} overrules {loser}", evidence, f"unset {winner}")

    rivals = [("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OpenBLAS")]
    if "torch" in libraries:
        rivals.append(("MKL_NUM_THREADS", "OMP_NUM_THREADS", "torch"))
    for winner, loser, who in rivals:
        counts = {number(environ, winner), number(environ, loser)}
        if len(counts) == 2 and None not in counts:
            yield overruled(winner, loser, who)
    if (number(environ, "OMP_NUM_THREADS") or 0) > (number(environ, "OMP_THREAD_LIMIT") or 10**9):
        yield overruled("OMP_THREAD_LIMIT", "OMP_NUM_THREADS", "OpenMP")
    policy, spins = environ.get("OMP_WAIT_POLICY", "").lower(), environ.get("GOMP_SPINCOUNT")
    if spins and policy == ("active" if spins == "0" else "passive"):
        yield overruled("GOMP_SPINCOUNT", "OMP_WAIT_POLICY", "GNU OpenMP")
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


def cap_line(threads: int, libraries: Collection[str]) -> str:
    """The shell line that holds all of these libraries to a count."""

    def loaded(*starts: str) -> int | None:
        return threads if any(name.startswith(starts) for name in libraries) else None

    settings = Settings(
        intra_op=loaded("torch"),
        blas=loaded("openblas", "mkl", "blis"),
        openmp=loaded("libgomp", "libomp", "libiomp"),
        numba=loaded("numba", "libtbb"),
    )
    return export_line(
        thread_variables(settings, {}, libraries) or {"OMP_NUM_THREADS": str(threads)}
    )
