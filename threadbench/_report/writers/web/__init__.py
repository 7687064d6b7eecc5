"""A page as one HTML file that needs no network."""

from __future__ import annotations

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2
import msgspec

from threadbench._report import text
from threadbench._report.page import Block, Chart, Page


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _kind(block: Block) -> str:
    return type(block).__name__


def _printable(value: Any) -> Any:
    """Escape the control characters in a value's strings, inside lists and dicts too.

    ``Markup`` comes from threadbench itself, and stays as it is.
    """
    if isinstance(value, dict):
        return {_printable(key): _printable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(each) for each in value]
    return text.printable(value) if type(value) is str else value


def _as_json(chart: Chart) -> str:
    return (
        msgspec.json.encode(_printable(msgspec.to_builtins(chart))).decode().replace("<", "\\u003c")
    )


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_printable
    )
    environment.filters |= {"kind": _kind, "as_json": _as_json}
    return environment.from_string(_asset(name))


def write(page: Page) -> str:
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    style = _asset("page.css")
    return _template("page.html").render(page=page, script=script, digest=digest, style=style)


def for_notebook(page: Page) -> str:
    """Return a page's text and tables as HTML, with no script or style to disturb a notebook."""
    return _template("notebook.html").render(page=page)
