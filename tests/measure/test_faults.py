"""Runs that are stopped, crowded, or given streams, disks and arguments that do not work."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from conftest import COMMAND, TESTS, cli, gate, gone, refused, script, toy, wait_for

import threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._errors import InputError
from threadbench._measure.engine import Engine
from threadbench._measure.messages import Task, Turn
from threadbench._records import cache, winners
from threadbench._records.environment import local_environment
from threadbench._search.point import Point
from threadbench._search.space import Dimension, Space
from threadbench._search.study import Search
from threadbench._studies.info import with_installed

SAMPLE = TESTS / "samples/sweep-format-1.json"
STRAY = "sh -c 'echo $$ >> strays; exec sleep 999'"


def strays_are_gone():
    pids = map(int, Path("strays").read_text().split())
    return all(gone(psutil.Process(pid)) for pid in pids if psutil.pid_exists(pid))


def started(*arguments):
    words = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def in_shell(redirection, *arguments):
    words = ["sh", "-c", f'exec "$@" {redirection}', "-", *COMMAND, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.mark.parametrize("how", ["setsid", "timeout 999"])
def test_a_child_that_leaves_the_group_ends_with_its_trial(how):
    command = ["sh", "-c", f"({how} {STRAY} &); until [ -s strays ]; do sleep 0.01; done"]
    with Engine(resolve(command), None, None) as engine:
        engine.measure(0, Task({}, "run"), Turn())
        wait_for(strays_are_gone)


def test_it_also_ends_when_we_are_killed():
    with started("sweep", "--in-place", "--", "sh", "-c", f"setsid {STRAY} & sleep 999") as process:
        wait_for(lambda: Path("strays").exists() and Path("strays").read_text())
        process.kill()
    wait_for(strays_are_gone)


@pytest.mark.slow
def test_an_interrupted_row_gets_the_rest_of_its_pairs_and_no_second_run_shares_the_file():
    words = ("sweep", toy("waits"), "--no-tune", "--out", "r.json")
    is_at_gate = gate("r.json", rows=1)
    with started(*words) as process:
        wait_for(is_at_gate)
        process.send_signal(signal.SIGSTOP)
        refused(cli(*words, "--resume"), "another run is saving")
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
    Path("gate").unlink()
    before = tb.load("r.json")
    assert not before.complete and len(kept := before.rows[0]["samples"]) < 5
    assert cli(*words, "--resume").returncode == 0
    after = tb.load("r.json")
    assert after.complete and len(after.rows) == 1 and len(after.rows[0]["samples"]) == 5
    assert after.rows[0]["samples"][: len(kept)] == kept
    assert not list(Path().glob(".*"))


def test_time_spent_suspended_is_neither_a_hang_nor_a_sample(monkeypatch):
    """To a process that was suspended, its clocks seem to jump."""
    for name in ("monotonic", "perf_counter"):
        real = getattr(time, name)
        monkeypatch.setattr(time, name, lambda real=real: real() + 1e6 * os.path.exists("jumped"))
    command = ["sh", "-c", "echo >> runs; touch jumped; sleep 0.3"]
    with Engine(resolve(command), None, timeout=1000) as engine:
        measurement = engine.measure(0, Task({}, "run"), Turn())
    assert measurement.call_seconds < 1e6 and len(Path("runs").read_text()) > 1


def test_a_result_is_not_saved_under_a_pictures_name():
    refused(cli("sweep", toy("nap"), "--out", "r.png"), "name it r.json")
    with pytest.raises(ValueError, match="is JSON"):
        tb.load(SAMPLE).save("r.html")
    assert not os.listdir()


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- 2>&-"])
def test_commands_work_without_standard_error(redirection):
    assert in_shell(redirection, "exec", "--threads", "1", "--", "echo", "ran").stdout == "ran\n"
    assert "1 row measured" in in_shell(redirection, "sweep", "--no-tune", "--", "true").stdout
    failed = in_shell(redirection, "sweep", "vgg91")
    assert (failed.returncode, failed.stdout) == (2, "")


@pytest.mark.parametrize("words", [("list",), ("report", SAMPLE)])
def test_a_full_standard_output_is_one_line(words):
    refused(in_shell(">/dev/full", *words), "No space left")


def test_a_full_disk_under_the_study_is_an_error_that_names_it():
    search = Search(Space((Dimension("blas", (1, 2), 2),), 2), [], 0, Path("s.optuna"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("s.optuna").stat().st_size, limits[1]))
    try:
        with pytest.raises(InputError, match=r"s\.optuna: File too large"):
            search.tell(Point({"blas": 1}), 0.5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
def test_an_argument_that_is_not_utf_8_reaches_the_command():
    name = os.fsdecode(b"caf\xe9")
    done = cli("tune", "--trials", "1", "--in-place", "--", "touch", name, errors="replace")
    assert done.returncode == 0 and os.path.exists(name), done.stderr
    assert "caf" in tb.load("touch-tune.json").to_dict()["request"]["target"]


@pytest.mark.parametrize("kind", ["csv", "html", "markdown", "table"])
def test_terminal_escapes_in_users_text_reach_no_report(kind):
    nasty = "\\u001b]0;title\\u0007\\u009b2J"
    text = SAMPLE.read_text().replace('"stock"', f'"{nasty}"').replace('"image"', f'"{nasty}"')
    report = tb.load(script(text.replace("vgg19", nasty), "r.json")).report(kind)
    assert "title" in report and not {"\x1b", "\x07", "\x9b"} & set(report)
    assert "\\u001b" not in report


def test_info_leaves_out_a_library_that_crashes_on_import(monkeypatch):
    script("import os, signal\nos.kill(os.getpid(), signal.SIGILL)", "too_new.py")
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.setattr("threadbench._builtin.libraries.PACKAGES", ("numpy", "too_new"))
    with pytest.warns(UserWarning, match="too_new is left out.*SIGILL"):
        environment, _ = with_installed(local_environment())
    assert [each.knob for each in environment.runtimes] == ["blas"]


@pytest.mark.parametrize(
    "damage",
    [b"\xff\x00", b"[1]", b'{"blas": [[1]]}', b'{"heap": 7}', b'{"a":' * 5000],
    ids=range(5),
)
def test_a_damaged_cache_is_ignored(damage):
    machine = local_environment().machine
    winners.keep(machine, "t", "run", {"blas": 1})
    assert winners.of(machine, "t", "run") == [{"blas": 1}]
    (path,) = cache.folder("winners").iterdir()
    path.write_bytes(damage)
    assert winners.of(machine, "t", "run") == []


@pytest.mark.slow
def test_a_home_that_cannot_be_written(monkeypatch):
    monkeypatch.setenv("HOME", "/proc/nowhere")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr("tempfile.tempdir", os.getcwd())
    result = tb.tune(toy("likes_a_kept_heap"), trials=1, progress=False)
    assert result.settings.heap == "keep"
