import ast
import dataclasses
import re
from pathlib import Path

from conftest import TESTS, cli, python

import threadbench as tb
from threadbench._settings.knobs import KNOBS

PACKAGE = Path(tb.__file__).parent
LAYERS = [
    "_cli", "_studies", "_report", "_search", "_measure", "_workloads", "_records",
    "_model_knobs", "kernels", "_runtimes", "_settings", "_machine", "_errors",
]  # fmt: skip


def test_imports_point_down_the_layers():
    checked = 0
    for path in PACKAGE.glob("*/**/*.py"):
        own = LAYERS.index(path.relative_to(PACKAGE).parts[0])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("threadbench."):
                assert LAYERS.index(node.module.split(".")[1]) >= own, f"{path}: {node.module}"
                checked += 1
    assert checked > 100


def test_importing_loads_no_numerical_library_and_changes_nothing():
    printed = python("""
        import os, sys
        before = dict(os.environ), list(sys.meta_path)
        import threadbench as tb
        assert (dict(os.environ), sys.meta_path) == before
        with tb.limit(1):
            tb.Settings(blas=1), tb.Model, tb.workload, tb.current()
        print([m for m in ("torch", "numpy", "scipy", "optuna", "matplotlib") if m in sys.modules])
    """)
    assert printed == "[]\n"


def test_help_and_list_load_no_numerical_library():
    for arguments in (["--help"], ["sweep", "--help"], ["list"]):
        done = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert done.returncode == 0
        assert not re.search(r"\| +(torch|numpy|optuna|matplotlib)$", done.stderr, re.MULTILINE)
    assert all(name in done.stdout for name in ("vgg11", "vgg19", "image=224", *KNOBS))


def test_every_knob_is_a_setting_a_flag_and_in_the_docs():
    assert [field.name for field in dataclasses.fields(tb.Settings)] == list(KNOBS)
    flags, page = cli("sweep", "--help").stdout, (TESTS.parent / "docs/knobs.md").read_text()
    for name in KNOBS:
        assert f"--{name.replace('_', '-')} " in flags
        assert f"| `{name}` |" in page


def test_every_public_name_loads_and_is_in_the_docs():
    page = (TESTS.parent / "docs/api.md").read_text()
    for name in tb.__all__:
        assert getattr(tb, name).__doc__
        assert re.search(rf"`@?tb\.{name}\b", page)
