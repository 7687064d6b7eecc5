"""The built-in suites, and telling them from the user's files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import yaml

from threadbench._builtin.suites import threads
from threadbench._errors import unknown
from threadbench._machine.budget import cpu_budget
from threadbench._records import suite
from threadbench._records.files import StrPath
from threadbench._records.suite import Suite

SUITES = ("quick", "operators", "models", threads.NAME)


def is_suite(name: str) -> bool:
    return name in SUITES or name.lower().endswith((".yaml", ".yml"))


def read_suite(name: StrPath, overrides: Sequence[str] = (), filters: Sequence[str] = ()) -> Suite:
    if name == threads.NAME:
        text = yaml.safe_dump(threads.as_data(cpu_budget().count), sort_keys=False)
        return suite.parse(text, threads.NAME, Path(), overrides, filters)
    path = Path(__file__).with_name(f"{name}.yaml") if name in SUITES else Path(name).expanduser()
    if not path.suffix and not path.exists():
        raise unknown("suite", str(name), SUITES)
    return suite.read(path, str(name), overrides, filters)
