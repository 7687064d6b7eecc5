"""Cells of CSV and TSV files."""

from __future__ import annotations

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def as_text(value: object) -> object:
    """Text that neither a spreadsheet takes for a formula, nor a terminal for a command."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(tuple("=+-@")) or value[:1] in ("\t", "\r")
    return "'" * is_formula + _CONTROLS.sub(lambda found: repr(found[0])[1:-1], value)
