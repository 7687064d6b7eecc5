"""The built-in suites, and telling them from the user's files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from threadbench._errors import unknown
from threadbench._records import suite
from threadbench._records.files import StrPath
from threadbench._records.suite import Suite

SUITES = {
    name: Path(__file__).with_name(f"{name}.yaml") for name in ("quick", "operators", "models")
}


def is_suite(name: str) -> bool:
    return name in SUITES or name.lower().endswith((".yaml", ".yml"))


def read_suite(name: StrPath, overrides: Sequence[str] = (), filters: Sequence[str] = ()) -> Suite:
    path = SUITES.get(str(name), Path(name).expanduser())
    if not path.suffix and not path.exists():
        raise unknown("suite", str(name), SUITES)
    return suite.read(path, str(name), overrides, filters)
