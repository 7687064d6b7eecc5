import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import clocks
import psutil
import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whatever source is loaded, so an unrelated edit or another
# order of tests would change the examples. It has no setting for that.
providers._get_local_constants = lambda: providers._local_constants

# A shell ignores Ctrl-C in what it starts in the background, and the tests' commands would too.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Several test processes share the cores, so their own idle threads must not spin. The variable is
# read as torch loads, and is gone again for what a test starts.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

TESTS = Path(__file__).parent
TOYS = TESTS / "toy_workloads.py"
NATIVE = Path(os.environ.get("THREADBENCH_TEST_PREFIX", "absent"))
COMMAND = [sys.executable, "-m", "threadbench"]
ON_SET_CLOCK = [sys.executable, clocks.__file__]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return unless_unexpected((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return unless_unexpected((yield))


def unless_unexpected(report):
    """In CI, a skip is a failure unless the file of expected skips lists its reason."""
    if report.skipped and (listed := os.environ.get("THREADBENCH_TEST_EXPECTED_SKIPS")):
        reason = report.longrepr[-1]
        patterns = [line for line in Path(listed).read_text().splitlines() if line[0] != "#"]
        if not any(re.search(pattern, reason) for pattern in patterns):
            report.outcome, report.longrepr = "failed", f"an unexpected skip: {reason}"
    return report


@pytest.fixture(autouse=True)
def clean_place(tmp_path, monkeypatch):
    """Each test runs in an empty folder, with no thread or cluster variable set."""
    from threadbench._settings.variables import relevant

    monkeypatch.chdir(tmp_path)
    for name in [*relevant(os.environ), *(n for n in os.environ if n.startswith("SLURM_"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent / "cache"))
    shutil.rmtree(tmp_path.parent / "cache/threadbench/winners", ignore_errors=True)
    if not has_views():
        monkeypatch.setattr("threadbench._studies.protection._ask_consent", lambda *_: None)


@functools.cache
def has_views():
    """Where there are none, as in many containers, the tests' commands run in place."""
    from threadbench._isolation.view import NoView, views_for

    with contextlib.suppress(NoView), views_for(["true"]):
        return True
    return False


@pytest.fixture
def set_clock(monkeypatch):
    """In this process, a command takes the time that it says. See clocks.py."""
    clocks.believe_commands(monkeypatch.setattr)


@pytest.fixture
def one_pair(monkeypatch):
    """A sweep in this process measures each point once."""
    monkeypatch.setattr("threadbench._search.allocation.without_budget", lambda *_: 1)


@pytest.fixture(params=["always", "never"])
def capture(request, monkeypatch):
    """A test runs with every graph captured at once, and with none. Returns whether they are."""
    monkeypatch.setenv("THREADBENCH_CAPTURE", request.param)
    return request.param == "always"


def reached(knob):
    """How many layers a model knob has acted on in the current scope."""
    from threadbench._settings.knobs.model import in_program

    said = (each.value for each in in_program() if each.knob == f"{knob} layers")
    return int(next(said, "0").split()[0])


def needs_cpus(count):
    from threadbench._machine.budget import cpu_budget

    return pytest.mark.skipif(cpu_budget().count < count, reason=f"needs {count} CPUs")


def needs_kernels():
    from threadbench.kernels._native import library

    return pytest.mark.skipif(not library.is_available(), reason="needs the compiled kernels")


def toy(name):
    return f"{TOYS}:{name}"


def cli(*arguments, env=None, set_clock=False, **options):
    environ = os.environ | (env or {})
    if arguments[:1] in [("tune",), ("sweep",)] and not has_views():
        arguments = (arguments[0], "--in-place", *arguments[1:])
    words = [*(ON_SET_CLOCK if set_clock else COMMAND), *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, env=environ, **options)


def script(code, name="script.py"):
    Path(name).write_text(textwrap.dedent(code))
    if re.search(r"import .*\bclocks\b", code):
        shutil.copy(clocks.__file__, Path(name).parent)
    return name


def python(code, *arguments, env=None):
    """Run code in a fresh interpreter, where nothing is loaded yet. Returns what it printed."""
    words = [sys.executable, script(code), *arguments]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | (env or {}))
    assert done.returncode == 0, done.stderr
    return done.stdout


def git(*words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *words], text=True).strip()


def refused(done, *words):
    assert done.returncode == 2, done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    for word in words:
        assert word in done.stderr


def wait_for(condition, seconds=240):
    """The limit only ends a test that has failed."""
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)


def gate(result, rows):
    """Have the toys stand still once a result has so many rows. Returns whether they do."""
    Path("gate").write_text(f"{result} {rows}")
    return Path("at-gate").exists


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
