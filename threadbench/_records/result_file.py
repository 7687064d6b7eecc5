"""Reading and writing a result's JSON file."""

from __future__ import annotations

from pathlib import Path

import msgspec

from threadbench._errors import InputError
from threadbench._records import files
from threadbench._records.schema import Document

MAX_RESULT_BYTES = 256 << 20
_OTHER_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".csv", ".html", ".htm", ".md")
_WHAT = "a threadbench result"


def read(path: files.StrPath) -> Document:
    try:
        tree = msgspec.json.decode(files.read_text(path, _WHAT, MAX_RESULT_BYTES))
        files.check_format(path, tree.get("format") if isinstance(tree, dict) else None, _WHAT)
        return msgspec.convert(tree, Document)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not {_WHAT}: {error}") from None
    except msgspec.DecodeError as error:
        problem = "is cut short" if "truncated" in str(error) else f"is not {_WHAT}"
        raise InputError(f"{path} {problem}: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is not {_WHAT}: it is nested too deeply") from None


def encode(document: object) -> bytes:
    return msgspec.json.encode(files.storable(document)) + b"\n"


def check_name(path: files.StrPath) -> None:
    named = Path(path)
    if named.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"a result is JSON, so it cannot be saved as {named.name}: name it {named.stem}.json,"
            " and make the picture or report from that with `threadbench plot` or `report`"
        )


def write(path: files.StrPath, document: Document) -> None:
    files.write(path, encode(document))
