"""A tuned profile as lines for a shell, Python, a Dockerfile, a systemd unit and an sbatch script.

Each recipe applies every knob. Where plain variables cannot, it uses ``threadbench exec``.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from threadbench._launch import placeholders
from threadbench._records.profile import DEFAULT_PATH
from threadbench._records.schema import Document, Tuning
from threadbench._report.pages import paste
from threadbench._runtimes.catalogue import runtime_of
from threadbench._runtimes.injection import OPENMP_COUNT
from threadbench._runtimes.onnx_sessions import session_line
from threadbench._settings.catalogue import KNOBS, MODEL_KNOBS
from threadbench._settings.knobs.model import CAPTURE_VARIABLE
from threadbench._settings.settings import Settings, from_mapping, values
from threadbench._settings.values import export_line, spell_all
from threadbench._settings.variables import backend_variables

_SOME_PROGRAM = ["python", "your_program.py"]
_PROFILE_IN_IMAGE = "/etc/threadbench.toml"
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


class _Start(NamedTuple):
    """How to start the program: under some variables, or else under a profile."""

    argv: Sequence[str]
    variables: Mapping[str, str] | None
    instances: int | None

    def words(self, profile: str) -> list[str]:
        if self.variables is not None:
            return list(self.argv)
        copies = ["--instances", str(self.instances)] if self.instances else []
        return ["threadbench", "exec", "--profile", profile, *copies, "--", *self.argv]


def _plain_variables(settings: Settings, libraries: Sequence[str]) -> dict[str, str] | None:
    """Return the variables that apply every knob on any machine, or None if variables cannot."""
    variables = paste.variables(settings, libraries)
    needs_exec = (
        settings.affinity
        or values(settings, "workload", "scaling")
        or any(KNOBS[name].needs_code(libraries) for name in values(settings))
        or "LD_PRELOAD" in variables  # which holds a path on this machine
        or (OPENMP_COUNT in variables and any(runtime_of(each).follows for each in libraries))
    )
    return None if needs_exec else variables


def _shell(start: _Start, profile: str) -> list[str]:
    exports = [export_line(dict(start.variables))] if start.variables else []
    return [*exports, shlex.join(start.words(profile))]


def _dockerfile(start: _Start, profile: str) -> list[str]:
    if start.variables is None:
        setup = [f"COPY {json.dumps([os.path.basename(profile), _PROFILE_IN_IMAGE])}"]
    else:
        pairs = [f"{name}={json.dumps(value)}" for name, value in start.variables.items()]
        setup = [f"ENV {' '.join(pairs)}"] if pairs else []
    return [*setup, f"CMD {json.dumps(start.words(_PROFILE_IN_IMAGE), ensure_ascii=False)}"]


def _unit_word(word: str) -> str:
    """Quote a word for a systemd unit, which reads ``%`` as a specifier."""
    is_plain = re.fullmatch(r"[\w@%+=:,./{}-]+", word)
    return (word if is_plain else json.dumps(word, ensure_ascii=False)).replace("%", "%%")


def _unit(start: _Start, profile: str, tuning: Tuning) -> list[str]:
    """Return a systemd unit's lines.

    They set the folder and PATH, which systemd does not inherit.
    """
    path = os.pathsep.join(dict.fromkeys([*tuning.program_folders, *_SYSTEM_PATH]))
    pairs = (f"{name}={value}" for name, value in {"PATH": path, **(start.variables or {})}.items())
    words = (_unit_word(word).replace("$", "$$") for word in start.words(profile))
    return [
        "[Service]",
        f"WorkingDirectory={(tuning.folder or '~').replace('%', '%%')}",
        f"Environment={' '.join(map(_unit_word, pairs))}",
        f"ExecStart=/usr/bin/env {' '.join(words)}",
    ]


def _python(document: Document, settings: Settings, needs_model: bool) -> list[str]:
    stock = document.rows[0]
    libraries = [each.library for each in document.environments["e1"].runtimes]
    at_start = paste.variables(settings) | backend_variables(settings, stock.backend)
    if document.tuning and document.tuning.captures_early:
        at_start[CAPTURE_VARIABLE] = "early"
    code = paste.first_lines(settings, stock.backend)
    if settings.wait and KNOBS["wait"].needs_code(libraries) and stock.backend != "onnxruntime":
        code += filter(None, [session_line({"wait": settings.wait})])
    if needs_model or settings.instances:
        call = paste.python_line(settings, stock.phase, stock.backend)
        code += [paste.model_line([call])] if call and call.startswith("model.") else []
        code += filter(None, [call])
    elif values(settings, "live", "workload"):
        code.append(paste.use_line(settings).replace("...", "main()"))
    if not code:
        return []
    first = [f"# First, in the shell: {export_line(at_start)}"] if at_start else []
    return [*first, "import threadbench as tb", *code]


def _needs_model(document: Document, settings: Settings) -> bool:
    """Whether the settings need code or a backend to apply them, so that ``exec`` cannot.

    That holds for the knobs of a ``tb.Model``, of a backend, or of the workload function itself.
    """
    if document.asked.command:
        return False
    stock, tuned = document.rows[0], document.rows[-1]
    own = values(settings, "workload").keys()
    on_models = stock.backend == "torch" or any(each.library == "model" for each in tuned.observed)
    is_on_backend = stock.backend not in (None, "torch")
    return is_on_backend or bool(own - set(MODEL_KNOBS) or (own and not on_models))


def lines(document: Document, tuning: Tuning) -> list[str]:
    """Return the recipes that apply a tune's settings: a heading, then each under its name."""
    if not tuning.gains:
        return []
    settings = from_mapping(tuning.settings)
    environment = document.environments["e1"]
    needs_model = _needs_model(document, settings)
    recipes = {"Python": _python(document, settings, needs_model)}
    heading = "To apply it, use any one of these:"
    is_command = document.asked.command
    if needs_model:
        heading = "To apply it, use Python, since some of its knobs are arguments of a call:"
        variables = paste.variables(settings) | backend_variables(
            settings, document.rows[0].backend
        )
        recipes["shell"] = [] if recipes["Python"] or not variables else [export_line(variables)]
    else:
        argv = shlex.split(document.asked.target) if is_command else _SOME_PROGRAM
        libraries = [each.library for each in environment.runtimes]
        start = _Start(
            placeholders.filled(argv, tuning.params),
            _plain_variables(settings, libraries),
            settings.instances,
        )
        profile = tuning.profile or str(DEFAULT_PATH)
        cpus = f"#SBATCH --cpus-per-task={environment.machine.cpu_budget}"
        recipes = {
            "shell": _shell(start, profile),
            **({} if document.asked.load else recipes),
            "Dockerfile": _dockerfile(start, profile),
            "systemd": _unit(start, profile, tuning),
            "sbatch": ["#!/bin/sh", cpus, *_shell(start, profile)],
        }
        if start.variables is None and tuning.profile is None:
            heading = f"To apply it, save the profile as {profile} and use any one of these:"
    if tuning.params and not (is_command and document.asked.load):
        recipes["your knobs"] = [spell_all(tuning.params)]
    named = [(name, at, line) for name, own in recipes.items() for at, line in enumerate(own)]
    return [heading, *(f"  {'' if at else name:<11} {line}" for name, at, line in named)]
