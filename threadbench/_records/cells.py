"""Cells of CSV and TSV files."""

from __future__ import annotations


def as_text(value: object) -> object:
    """A spreadsheet takes text that begins like a formula for one, but not after a quote."""
    if isinstance(value, str) and (
        value.lstrip().startswith(tuple("=+-@")) or value[:1] in ("\t", "\r")
    ):
        return f"'{value}"
    return value
