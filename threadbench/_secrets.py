"""Masking secrets, such as API keys, in everything that is stored or printed.

A secret is recognised on the command line by its name or its form. From then on its value is known,
and is masked wherever it turns up, such as in the error message of a program that repeats it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

MASK = "***"
_LONGEST_SHOWN = 2000
_SHORTEST_ANYWHERE = 6  # a shorter value is masked only as a word of its own
_LONGEST_PLAIN_NUMBER = 5  # digits: in `--set token_id=7`, the number is no secret

_ORDINARY_KEYS = (
    "sort|label|text|input|output|target|primary|foreign|partition|group|cache|metric|feature"
    "|data|column|index|image|join|hash|id|row|user_id|prompt|num|max|min"
)
_SECRET_WORDS = re.compile(
    r"passw(or)?d|passphrase|secret|credential|token(?!s|iz)|(api|access|private)_?key"
    r"|(^|_)(auth|authorization|pass|pwd|pw|pat|cookie|dsn|sig|signature|webhook(_url)?)$"
)
_ORDINARY_KEY = re.compile(rf"(^|_)({_ORDINARY_KEYS})_key$")
_QUOTED = r"""\\"(?P<escaped>[^"]+?)\\"|"(?P<double>(?:[^"\\]|\\.)+)"|'(?P<single>[^']+)'"""
_VALUE = rf"""(?:{_QUOTED}|(?P<bare>[^\s&"'\\]+))"""
_NAME = r"(?P<name>[\w.-]{1,80})"
# Lookaheads, so that a value is searched too, as in `--set=token=abc`.
_NAMED_FORMS = (
    re.compile(rf"""(?<![\w.-])(?={_NAME}\\?["']?\s*[=:]\s*(?i:bearer |basic |token )?{_VALUE})"""),
    re.compile(rf"(?<!\S)(?=--?{_NAME}\s+(?!--){_VALUE})"),
)
_UNNAMED_FORMS = (
    re.compile(r"://[^/\s:@]*:([^/\s]+)@"),
    re.compile(r"\b((?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[bp]-|AKIA|AIza)[\w-]{16,})"),
    re.compile(r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"),  # a JSON web token
    re.compile(r"\bBearer ([\w.~+/=-]{8,})"),
)
_PLACEHOLDER = re.compile(r"\$?\{\w+\}|\$\w+|\*\*\*\d*")  # it only stands for a secret

_known: set[str] = set()
_parameters: dict[str, list[Any]] = {}  # for each secret parameter, the values that it has had


def is_secret_name(name: str) -> bool:
    """Whether the name of a flag, variable, parameter or JSON key suggests a secret value."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]+", "_", name[:200]).lower().strip("_")
    is_key = re.search(r"(^|_)key$", words) and not _ORDINARY_KEY.search(words)
    return bool(is_key or _SECRET_WORDS.search(words))


def _spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each secret in a text, recognised by its name or its form."""
    named = (found for form in _NAMED_FORMS for found in form.finditer(text))
    spans = [found.span(found.lastgroup or 0) for found in named if is_secret_name(found["name"])]
    spans += [found.span(1) for form in _UNNAMED_FORMS for found in form.finditer(text)]
    return [span for span in spans if not _PLACEHOLDER.fullmatch(text, *span)]


def _known_spans(text: str) -> list[tuple[int, int]]:
    spans = []
    for value in list(_known):
        for form in {value, repr(value)[1:-1], *filter(None, value.splitlines())}:
            pattern = re.escape(form)
            if len(form) < _SHORTEST_ANYWHERE:
                pattern = rf"(?<![\w.]){pattern}(?!\.?\w)"
            spans += [found.span() for found in re.finditer(pattern, text)] if form in text else []
    return spans


def _without(text: str, spans: list[tuple[int, int]]) -> str:
    parts = []
    position = 0
    for start, end in sorted(spans):
        parts += [text[position:start], MASK] if start >= position else []
        position = max(position, end)
    return "".join(parts) + text[position:]


def _remember(value: str) -> None:
    """Add a value to the known secrets, unless it is a short number or a truth value.

    Masking such a value would hide much that is no secret.
    """
    if not _is_plain(value):
        _known.add(value)


def _is_plain(value: object) -> bool:
    text = str(value).strip()
    is_small = len(text) <= _LONGEST_PLAIN_NUMBER and re.fullmatch(r"[-+.\d]*", text)
    return bool(is_small) or text.lower() in ("true", "false", "none")


def hidden(text: str) -> str:
    """Return a text with every known secret masked, and anything that has the form of a key."""
    forms = [found.span(1) for form in _UNNAMED_FORMS for found in form.finditer(text)]
    return _without(text, forms + _known_spans(text))


def masked(argv: Sequence[str]) -> list[str]:
    """Return a command's arguments with their secrets masked, and very long arguments cut."""
    spans = []
    for before, word in zip(("", *argv), argv, strict=False):
        flag = re.fullmatch(r"--?([\w.-]+)", before)
        is_value = flag and is_secret_name(flag[1]) and not word.startswith("--")
        name, _, value = word.partition("=")
        own = _spans(word)
        if is_value and not _PLACEHOLDER.fullmatch(word):
            own.append((0, len(word)))
        elif own and re.fullmatch(r"[\w.-]+", name) and is_secret_name(name):
            own.append((len(word) - len(value), len(word)))  # with any spaces in it
        for start, end in own:
            _remember(word[start:end])
        spans.append(own)
    words = (
        _without(word, own + [span for span in _known_spans(word) if _is_long(span)])
        for word, own in zip(argv, spans, strict=True)
    )
    return [word[:_LONGEST_SHOWN] + "..." * (len(word) > _LONGEST_SHOWN) for word in words]


def _is_long(span: tuple[int, int]) -> bool:
    return span[1] - span[0] >= _SHORTEST_ANYWHERE


def remember_variables() -> None:
    """Add the secrets in the environment to the known ones, since a program may print them too."""
    secret = (value for name, value in os.environ.items() if is_secret_name(name))
    _known.update(v for v in secret if len(v) >= 2 * _SHORTEST_ANYWHERE and not os.path.exists(v))


def _stand_in(index: int) -> str:
    return f"{MASK}{index + 1 if index else ''}"


def is_stand_in(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"\*\*\*\d*", value))


def is_in_secret_place(placeholder: str, argv: Sequence[str]) -> bool:
    """Whether a command has a placeholder where a secret goes, as in ``--api-key {k}``."""
    line = " ".join(argv).replace(f"{{{placeholder}}}", "\0")
    return any("\0" in line[start:end] for start, end in _spans(line))


def is_secret(name: str, value: object, in_secret_place: bool = False) -> bool:
    """Whether a parameter's value is a secret."""
    if _is_plain(value) or is_stand_in(value):
        return False
    return in_secret_place or is_secret_name(name) or bool(_spans(str(value)))


def stand_in(name: str, value: Any) -> str:
    """Return the mask that replaces a secret parameter's value, which ``revealed`` turns back."""
    values = _parameters.setdefault(name, [])
    if value not in values:
        values.append(value)
        _remember(str(value))
    return _stand_in(values.index(value))


def revealed(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return parameters with each mask replaced by its real value, for the program itself."""
    real = {
        (name, _stand_in(index)): value
        for name in params
        for index, value in enumerate(_parameters.get(name, ()))
    }
    return {name: real.get((name, str(value)), value) for name, value in params.items()}


def state() -> tuple[list[str], dict[str, list[Any]]]:
    """Return every known secret and secret parameter, for another process to ``restore``."""
    return sorted(_known), _parameters


def restore(known: list[str], parameters: dict[str, list[Any]]) -> None:
    _known.update(known)
    _parameters.update(parameters)
