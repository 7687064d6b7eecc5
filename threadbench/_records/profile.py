"""The profile: tuned settings with their evidence, as TOML. It holds data and nothing else."""

from __future__ import annotations

import contextlib
import math
import re
import tomllib
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from threadbench._errors import InputError, shown, unknown
from threadbench._records import files
from threadbench._records.files import FORMAT
from threadbench._secrets import is_stand_in
from threadbench._settings.settings import from_mapping, stored

if TYPE_CHECKING:  # importing these would delay every `exec`
    from threadbench._records.schema import Document, Row
    from threadbench._stats.ratios import Speedup

DEFAULT_PATH = Path("threadbench.toml")
MAX_PROFILE_BYTES = 1 << 20
MAX_KEY_PARTS = 32
_WHAT = "a threadbench profile"
# tomllib takes time and memory that grow with the square of the parts of a dotted key.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""


class TunedOn(Struct, frozen=True, omit_defaults=True):
    """The machine that a profile was made on."""

    model: str | None = None
    cpus: int | None = None
    cpu_budget: int | None = None


class Evidence(Struct, frozen=True, omit_defaults=True):
    """The measurement behind a profile's settings."""

    target: str | None = None
    created: str | None = None
    objective: str | None = None
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    pairs: int | None = None
    libraries: list[str] | None = None  # they decide which variables carry the thread counts
    captures_early: bool = False  # the command was seen to run long enough to repay a capture
    knobs: dict[str, float] = {}


class Profile(Struct, frozen=True):
    """The contents of threadbench.toml: tuned settings, with their machine and evidence."""

    format: int = FORMAT
    settings: dict[str, Any] = {}
    params: dict[str, bool | int | float | str] = {}
    machine: TunedOn = TunedOn()
    evidence: Evidence = msgspec.field(default_factory=Evidence)


def _check_keys(tree: dict[str, Any]) -> None:
    for section, kind in (("", Profile), ("machine", TunedOn), ("evidence", Evidence)):
        table = tree.get(section) if section else tree
        for key in table if isinstance(table, dict) else ():
            if key not in kind.__struct_fields__:
                raise unknown(
                    f"key in [{section}]" if section else "section", key, kind.__struct_fields__
                )


def _check_text(profile: Profile) -> None:
    """Refuse a NUL in a profile's text, which would cut short an argument or a variable."""
    texts = {f"params.{name}": f"{name}{value}" for name, value in profile.params.items()}
    texts["evidence"] = "".join(
        [profile.evidence.target or "", *(profile.evidence.libraries or ())]
    )
    for key, text in texts.items():
        if "\0" in text:
            raise InputError(f"{shown(key)} has a NUL character: remove it")


def read(path: files.StrPath) -> Profile:
    text = files.read_text(path, _WHAT, MAX_PROFILE_BYTES)
    if re.search(f"(?:{_KEY_PART}){{{MAX_KEY_PARTS}}}", text):
        raise InputError(f"{path} has a key of too many parts: the limit is {MAX_KEY_PARTS}")
    try:
        tree = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if "format" in tree:  # first, as a newer format's keys are not typing errors
        files.check_format(path, tree["format"], _WHAT)
    try:
        _check_keys(tree)
        profile = msgspec.convert(tree, Profile, strict=False)  # numbers may be in quotes
        _check_text(profile)
        profile = replace(profile, settings=stored(from_mapping(profile.settings)))
    except (InputError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}") from None
    files.check_format(path, tree.get("format"), _WHAT)
    return profile


def judged(row: Row, objective: str) -> Speedup | None:
    """Return a row's speedup in the objective that was tuned."""
    return row.metrics[objective].speedup if objective in row.metrics else row.speedup


def of(document: Document) -> Profile:
    tuning = document.tuning
    if tuning is None or not document.complete:
        raise InputError("only a tune that ran to its end has a profile")
    environment = document.environments["e1"]
    machine = environment.machine
    tuned = (judged(row, tuning.objective) for row in document.rows if row.label == "tuned")
    figures: dict[str, Any] = {}
    if tuning.confirmed and (speedup := next(tuned, None)) and speedup.low and speedup.high:
        figures = {
            "speedup": round(speedup.ratio, 2),
            "low": math.floor(speedup.low * 100) / 100,
            "high": math.ceil(speedup.high * 100) / 100,
            "pairs": speedup.pairs,
            "knobs": {
                g.knob: round(g.ratio, 2) for g in tuning.gains if g.ratio and not g.together
            },
        }
    evidence = Evidence(
        target=document.asked.target,
        created=document.created,
        objective=tuning.objective,
        libraries=[each.library for each in environment.runtimes],
        captures_early=tuning.captures_early,
        **figures,
    )
    params = {k: v for k, v in tuning.params.items() if v is not None and not is_stand_in(v)}
    return Profile(
        FORMAT,
        tuning.settings,
        params,
        TunedOn(machine.model, machine.cpus, machine.cpu_budget),
        evidence,
    )


def default_path(document: Document) -> Path:
    """Return the default path for a tune's profile.

    A resumed tune replaces the empty profile that it wrote itself.
    """
    numbered = (files.numbered(DEFAULT_PATH, number) for number in count(1))
    for path in takewhile(Path.exists, numbered):
        with contextlib.suppress(InputError):
            earlier = read(path)
            written_by = earlier.evidence.created, earlier.evidence.target
            is_own = written_by == (document.created, document.asked.target)
            if is_own and not earlier.settings and not earlier.evidence.speedup:
                return path
    return files.unused(DEFAULT_PATH)


def check_replaceable(path: files.StrPath) -> None:
    """Raise InputError unless ``path`` is writable, and is new, empty or an older profile."""
    files.check_writable(path)
    if Path(path).exists() and Path(path).stat().st_size:
        try:
            read(path)
        except InputError:
            raise InputError(f"{path} exists and is not a profile: name another file") from None


def write(path: files.StrPath, profile: Profile) -> None:
    check_replaceable(path)
    files.write(path, msgspec.toml.encode(files.storable(profile)))
