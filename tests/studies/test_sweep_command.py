import json
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from conftest import COMMAND, cli, gate, gone, refused, script, toy, wait_for

import threadbench as tb


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["vgg91"], "did you mean vgg19?"),
        (["vgg19", "--batch", "0"], "batch 0 is not allowed: the smallest is 1"),
        (["vgg19", "--batch", "256..1"], "did you mean 1..256?"),
        (["vgg19", "--batch", "1..1000000000:1"], "limit is 1024"),
        (["vgg19", "--batch", "1..1000:1", "--blas", "1..9:1"], "limit is 4,096"),
        (["vgg19", "--out", "nowhere/run.json"], "does not exist"),
        (["vgg19", "--out", "."], "a folder"),
        (["vgg19", "--budget", "soon"], "90s, 5m or 2h"),
        (["vgg19", "--conv", "drect"], "did you mean direct?"),
        (["vgg19", "--set", "imag=64"], "did you mean image?"),
        (["vgg19", "--set", "image=big"], "whole number"),
        (["vgg19", "--set", "image=8"], "smallest is 32"),
        (["vgg19", "--batch", "1", "--set", "batch=2"], "given twice"),
        (["vgg19", "--device", "tpu"], "cpu, cuda"),
        (["vgg19", "--bach", "1"], "--batch"),
        ([], "name what to measure"),
        (["missing.py:f"], "cannot read"),
        (["no_such_module:f"], "No module named"),
        ([toy("napp")], "did you mean nap?"),
        ([toy("plain")], "--set n=VALUE"),
        ([toy("takes_a_knob_name")], "reserved"),
        ([toy("nap"), "--phase", "rnu"], "did you mean run?"),
        ([toy("nap"), "--workers", "2"], "does not offer"),
        ([toy("nap"), "--device", "cuda"], "parameter named device"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_file(arguments, words):
    refused(cli("sweep", *arguments), words)
    assert list(Path().iterdir()) == []


def test_a_file_that_does_not_import_is_named():
    refused(cli("sweep", script("def f(:") + ":f"), "SyntaxError")


def test_a_failed_set_up_exits_with_1():
    done = cli("sweep", toy("cannot_start"))
    assert done.returncode == 1 and "RuntimeError: no data" in done.stdout


@pytest.mark.slow
def test_runs_never_overwrite_each_other():
    done = cli("sweep", toy("nap"), "--no-tune", "--json")
    assert done.returncode == 0 and "Plan:" in done.stderr
    first = Path("nap-sweep.json").read_text()
    assert json.loads(done.stdout) == json.loads(first)
    assert "nap-sweep-2.json and nap-sweep-2.png" in cli("sweep", toy("nap"), "--no-tune").stdout
    refused(cli("sweep", toy("nap"), "--out", "nap-sweep.json"), "--resume")
    assert Path("nap-sweep.json").read_text() == first
    assert Path("nap-sweep.png").read_bytes().startswith(b"\x89PNG")


ARGUMENTS = ["sweep", toy("logs_calls"), "--set", "n=1..3:1", "--no-tune", "--out", "run.json"]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_lost_or_left_running(how):
    is_at_gate = gate("run.json", rows=2)
    run = subprocess.Popen(
        [*COMMAND, *ARGUMENTS],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    wait_for(is_at_gate)
    family = psutil.Process(run.pid).children(recursive=True)
    assert any(each.status() == psutil.STATUS_STOPPED for each in family)
    run.send_signal(how)
    printed = run.communicate()[0]
    wait_for(lambda: all(map(gone, family)))
    if how == signal.SIGINT:
        assert run.returncode == 130
        assert "2 rows measured" in printed and "Not measured: run n 3" in printed
    before = tb.load("run.json")
    assert not before.complete

    refused(cli(*ARGUMENTS, "--resume", "--seed", "1"), "another request", "seed")
    refused(cli(*ARGUMENTS, "--resume", env={"OMP_NUM_THREADS": "1"}), "OMP_NUM_THREADS was unset")
    Path("calls.log").unlink()
    Path("gate").unlink()
    assert cli(*ARGUMENTS, "--resume").returncode == 0
    after = tb.load("run.json")
    assert after.complete and after.rows[0] == before.rows[0] and len(after.rows) == 3
    assert [len(row["samples"]) for row in after.rows] == [5] * 3
    assert after.rows[1]["samples"][0] == before.rows[1]["samples"][0]
    processes = {line for line in Path("calls.log").read_text().splitlines() if line[0] == "1"}
    assert len({line.split()[1] for line in processes}) <= 1  # the plan's probe, and no pair

    moved = after.to_dict()
    moved["environments"]["e1"]["machine"]["model"] = "Another"
    Path("run.json").write_text(json.dumps(moved))
    refused(cli(*ARGUMENTS, "--resume"), "another machine")


@pytest.mark.slow
def test_what_a_budget_leaves_out_comes_with_the_command_that_goes_on():
    done = cli("sweep", toy("long_nap"), "--set", "n=1,2,4,9000000", "--no-tune", "--budget", "1h")
    assert done.returncode == 0 and "Not measured: run n 9000000" in done.stdout
    words = shlex.split(done.stdout.splitlines()[-1].removeprefix("To continue: "))
    assert words[0] == "threadbench" and words[-3:] == ["--out", "long_nap-sweep.json", "--resume"]
    assert cli(*words[1:], "--dry-run").returncode == 0
