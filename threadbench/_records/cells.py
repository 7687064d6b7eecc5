"""Cells of CSV and TSV files."""

from __future__ import annotations

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def as_text(value: object) -> object:
    """Escape a cell so that a spreadsheet sees no formula, and a terminal no control code."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(tuple("=+-@")) or value[:1] in ("\t", "\r")
    return "'" * is_formula + _CONTROLS.sub(lambda found: repr(found[0])[1:-1], value)
