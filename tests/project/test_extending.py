"""A copy of the package gains a runtime and a knob, each as one file and one line."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from conftest import TESTS, refused, script

import threadbench as tb

pytestmark = pytest.mark.xdist_group("extending")

MADE_UP = TESTS / "made_up"
SHOW = "import looms; print(looms.threads, looms.gear)"


def add(file, folder, catalogue, line):
    shutil.copy(MADE_UP / file, folder)
    listed = catalogue.read_text()
    catalogue.write_text(listed.replace("_LISTED = (\n", f"_LISTED = (\n    {line!r},\n"))


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The Python of an environment that has the copy, looms, and our dependencies."""
    root = tmp_path_factory.mktemp("extended")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    (site,) = root.glob("lib/python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(MADE_UP / "looms.py", site)
    shutil.copy(TESTS / "clocks.py", site)
    package = shutil.copytree(Path(tb.__file__).parent, site / "threadbench")
    runtimes = package / "_runtimes"
    settings = package / "_settings"
    add("looms_runtime.py", runtimes, runtimes / "catalogue.py", "looms_runtime.Looms")
    add("gear_knob.py", settings / "knobs", settings / "catalogue.py", "gear_knob.Gear")
    return str(root / "bin/python")


@pytest.fixture
def python(extended):
    def run(*words, check=True):
        environ = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run([extended, *words], capture_output=True, text=True, env=environ)
        assert not check or done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def command(python):
    return lambda *words, **options: python("-m", "clocks", *words, **options)


def test_limit_and_current(python):
    program = script("""
        import threadbench as tb

        def show():
            print(*(each["value"] for each in tb.current() if each["library"] == "looms"))

        with tb.limit(1):
            import looms
            show()
            with tb.limit(looms=3, gear="high"):
                show()
            show()
        show()
    """)
    assert python(program).stdout.splitlines() == ["1 low", "3 high", "1 low", "4 low"]


@pytest.mark.slow
def test_list_and_the_flags(command):
    listed = command("list").stdout
    assert "Threads that weave" in listed and "How fast the shuttle flies" in listed
    refused(command("sweep", "looms:weave", "--gear", "hihg", check=False), "did you mean high?")
    command("sweep", "looms:weave", "--looms", "1", "--gear", "high", "--out", "swept.json")
    row = json.loads(Path("swept.json").read_text())["rows"][-1]
    assert row["settings"] == {"looms": 1, "gear": "high"}
    assert {"library": "looms", "knob": "looms", "value": 1} in row["observed"]
    assert {"library": "looms", "knob": "gear", "value": "high"} in row["observed"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["function", "command"])
def test_the_search_a_profile_and_exec(kind, extended, python, command):
    weaving = script("import looms\nfor _ in range(25): looms.weave()")
    target = ["looms:weave"] if kind == "function" else ["--", extended, weaving]
    others = ("wait", "heap", "huge-pages", "allocator", "affinity")
    held = [word for knob in others for word in (f"--{knob}", "stock")]
    command("tune", "--trials", "12", *held, *target)
    profile = tomllib.loads(Path("threadbench.toml").read_text())
    assert profile["settings"] == {"looms": 1, "gear": "high"}
    assert (
        command("exec", "--profile", "threadbench.toml", "--", extended, "-c", SHOW).stdout
        == "1 high\n"
    )
    using = f"import threadbench as tb\nwith tb.use(): {SHOW}\n{SHOW}"
    assert python("-c", using).stdout == "1 high\n4 low\n"


def test_the_docs_show_these_files():
    page = (TESTS.parent / "docs/architecture.md").read_text()
    runtime, knob = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert runtime in (MADE_UP / "looms_runtime.py").read_text()
    assert knob in (MADE_UP / "gear_knob.py").read_text()
