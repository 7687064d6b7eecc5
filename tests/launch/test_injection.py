"""What enters a user's program works under a Python that has no threadbench."""

import ctypes.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import cli, script

import threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._measure.engine import Engine
from threadbench._measure.messages import Task, Turn
from threadbench._runtimes.reading import Reading

OLDEST = "3.10"


def installed(version):
    versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    return min(versions.glob(f"{version}.*/bin/python"), default=shutil.which(f"python{version}"))


@pytest.fixture(params=["this", OLDEST])
def bare(request, tmp_path):
    """The Python of an empty environment."""
    base = sys.executable if request.param == "this" else installed(request.param)
    if not base:
        pytest.skip(f"needs Python {request.param}")
    subprocess.run([base, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    return str(tmp_path / "bare/bin/python")


def test_its_pools_are_found_and_read_back(bare):
    if not (library := ctypes.util.find_library("gomp")):
        pytest.skip("needs libgomp")
    program = script(f"import ctypes; ctypes.CDLL({library!r})")
    settings = tb.Settings(openmp=3, wait="sleep", heap="keep")
    with Engine(resolve([bare, program]), None, None) as engine:
        engine.measure(0, Task({}, "run"), Turn())
        observed = engine.measure(0, Task({}, "run", settings), Turn()).observed
    assert Reading("libgomp", "openmp", 3) in observed
    assert {each.value for each in observed if each.knob == "wait"} == {"sleep"}
    assert {each.value for each in observed if each.knob == "heap"} == {"keep"}


def test_exec_applies_a_knob_with_no_variable_and_adds_nothing_to_the_path(bare):
    # An empty environment has no torch, and this much of one shows that the hook runs.
    script("def set_num_interop_threads(count): print('inter_op', count)", "torch.py")
    program = script("""
        import importlib.util, json, sys
        import torch
        seen = [name for name in ("threadbench", "psutil") if importlib.util.find_spec(name)]
        print(json.dumps([seen, sys.path]))
    """)
    Path("threadbench.toml").write_text("format = 1\n[settings]\ninter_op = 1\n")
    done = cli("exec", "--", bare, program)
    applied, found = done.stdout.splitlines()
    assert applied == "inter_op 1"
    assert done.stderr == "threadbench: applying threadbench.toml: inter_op=1\n"
    stock = subprocess.check_output([bare, program], text=True)
    assert json.loads(found) == json.loads(stock) == [[], json.loads(stock)[1]]


def test_an_older_python_gets_the_variables_and_is_told_what_it_lacks():
    old = installed("3.8") or pytest.skip("needs Python 3.8")
    Path("threadbench.toml").write_text("format = 1\n[settings]\nblas = 1\ninter_op = 1\n")
    done = cli("exec", "--", old, "-c", "import os; print(os.environ['OPENBLAS_NUM_THREADS'])")
    assert done.stdout == "1\n" and "before 3.10, and inter_op=1 was not applied" in done.stderr
