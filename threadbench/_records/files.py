"""Reading users' files with a limit on their size, and writing files atomically."""

from __future__ import annotations

import contextlib
import json
import os
from itertools import count
from pathlib import Path

import msgspec
import webencodings

from threadbench._errors import InputError

StrPath = str | os.PathLike[str]
FORMAT = 1  # of results, profiles and suites


def read_text(path: StrPath, what: str, most: int) -> str:
    """Return a file's text, of at most ``most`` bytes.

    The encoding is UTF-8 unless a byte-order mark says otherwise, as after PowerShell's ``>``.
    """
    try:
        with open(path, "rb") as file:
            data = file.read(most + 1)
        if len(data) > most:
            raise InputError(f"{path} is too large for {what}: the limit is {most >> 20} MiB")
        return str(webencodings.decode(data, "utf-8", errors="strict")[0])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path} is not {what}: it is not UTF-8 text") from None


def check_format(path: StrPath, number: object, what: str) -> None:
    if isinstance(number, str) and number.isdecimal() and len(number) < 10:
        number = int(number)
    if type(number) is not int or number < 1:
        raise InputError(f"{path} is not {what}: it has no format number, such as format = 1")
    if number > FORMAT:
        raise InputError(f"{path} has format {number}, newer than {FORMAT}: upgrade threadbench")


def storable(value: object) -> object:
    """Return ``value`` with U+FFFD for each byte of an argument or file name that was not UTF-8."""
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
        return json.loads(text.encode(errors="surrogateescape").decode(errors="replace"))
    return value


def _scratch(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.tmp")


def check_writable(path: StrPath) -> None:
    """Raise InputError if ``write`` would fail, so that a run can stop before it measures."""
    real = Path(os.path.realpath(path))
    try:
        if real.exists() and not real.is_file():
            raise InputError(
                f"cannot write {path}: it is {'a folder' if real.is_dir() else 'no file'}"
            )
        scratch = _scratch(real)
        scratch.touch()
        scratch.unlink()
    except FileNotFoundError:
        problem = "it takes no files" if real.parent.is_dir() else "it does not exist"
        raise InputError(f"cannot write {path} to the folder {real.parent}: {problem}") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def write(path: StrPath, data: bytes) -> None:
    """Write a file atomically, so that no reader sees half of it."""
    real = Path(os.path.realpath(path))
    if real.exists() and not real.is_file():
        check_writable(path)
    scratch = _scratch(real)
    try:
        with scratch.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(real)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def numbered(path: Path, number: int) -> Path:
    return path if number == 1 else path.with_stem(f"{path.stem}-{number}")


def unused(path: Path, *companions: str) -> Path:
    """Return the first of ``path``, name-2, name-3 and so on that does not exist.

    The name must also be free with each of the suffixes in ``companions``.
    """
    names = (numbered(path, number) for number in count(1))
    suffixes = (path.suffix, *companions)
    return next(n for n in names if not any(os.path.lexists(n.with_suffix(s)) for s in suffixes))
