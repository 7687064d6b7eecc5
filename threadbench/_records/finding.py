"""What the doctor found."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    cause: str  # a fixed word for programs, such as "competing-pools"
    title: str
    evidence: str
    fix: str  # shell, to paste
    otherwise: str | None = None  # another way, usually in Python
