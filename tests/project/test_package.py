import ast
import dataclasses
import doctest
import inspect
import re
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from conftest import TESTS, cli, python

import threadbench as tb
from threadbench import kernels
from threadbench._settings.catalogue import KNOBS

PACKAGE = Path(tb.__file__).parent
LAYERS = [
    "_cli", "_doctor", "_slurm", "_apply", "_studies", "_report", "_search", "_measure", "_builtin",
    "_workloads", "_records", "_stats", "_isolation", "_launch", "_model_knobs", "kernels",
    "_scopes", "_settings", "_runtimes", "_machine", "_errors", "_secrets",
]  # fmt: skip
INJECTED = LAYERS[LAYERS.index("_launch") :]
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): ast.parse(path.read_text())
    for path in PACKAGE.glob("*/**/*.py")
}


def imported_by(module):
    """Every module that a module names, inside functions too."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for alias in node.names:
                candidates = (f"{source}.{alias.name}{end}" for end in ("", ".__init__"))
                yield next(filter(TREES.__contains__, (*candidates, f"{source}.__init__")), source)


def layer_of(module):
    return module.split(".")[1]


def test_imports_point_down_the_layers():
    checked = 0
    for module in TREES:
        for name in imported_by(module):
            if name.startswith("threadbench."):
                assert LAYERS.index(layer_of(name)) >= LAYERS.index(layer_of(module)), (
                    module,
                    name,
                )
                checked += 1
    assert checked > 100


def run_by(module):
    """Importing from another folder runs that folder's ``__init__`` too."""
    for name in imported_by(module):
        yield name
        while name := name.rpartition(".")[0]:
            if not module.startswith(f"{name}."):
                yield f"{name}.__init__"


def test_no_imports_go_in_a_circle():
    order = list(TopologicalSorter({name: set(run_by(name)) for name in TREES}).static_order())
    assert order.index("threadbench._runtimes.pool") < order.index("threadbench._scopes.scope")


def test_what_is_injected_needs_only_the_standard_library_and_what_it_adapts():
    for module in (each for each in TREES if layer_of(each) in INJECTED):
        packages = {name.partition(".")[0] for name in imported_by(module)}
        allowed = {"threadbench", "torch", "numpy"}
        # These import the two in functions that only the tool calls.
        if module.endswith((".cpu_model", ".identity", ".memory")):
            allowed |= {"psutil", "cpuinfo"}
        assert packages - sys.stdlib_module_names <= allowed, module
        for node in ast.walk(TREES[module]):  # it is loaded under another name
            if isinstance(node, ast.ImportFrom) and not node.level:
                assert not node.module.startswith("threadbench"), module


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


PUBLIC = {name: getattr(module, name) for module in (tb, kernels) for name in module.__all__}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_describes_its_arguments_and_its_example_runs(name):
    text = inspect.getdoc(PUBLIC[name])
    arguments = () if name in ("Result", "Settings") else inspect.signature(PUBLIC[name]).parameters
    assert [each for each in arguments if not re.search(rf"\b{each}:", text)] == []
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted and not results.failed
