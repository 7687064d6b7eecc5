"""``tune`` on real commands and functions."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import clocks
import optuna
import pytest
from conftest import ON_SET_CLOCK, TESTS, cli, gone, needs_cpus, refused, script, toy, wait_for

import threadbench as tb
from threadbench._measure.messages import MeasureError
from threadbench._search.policy import POLICY
from threadbench._studies.trials.objective import Check

# It is slow unless BLAS has one thread. Keeping the heap makes it faster still, and wrong.
PROGRAM = """
    import os, time, numpy, clocks
    wrong = "MALLOC_ARENA_MAX" in os.environ
    clocks.spend(10 if wrong else 50 if os.environ.get("OPENBLAS_NUM_THREADS") == "1" else 600)
    print("checksum", 2.5 if wrong else 1.5 + time.time() % 1 / 1e7)
"""


def tune(target, **options):
    return tb.tune(target, progress=False, out="run.json", **options)


@pytest.mark.slow
@needs_cpus(2)
def test_a_command_from_search_to_exec():
    command = [sys.executable, script(PROGRAM), "--token", "hunter2"]
    done = cli(
        "tune", "--check", r"checksum (\S+)", "--trials", "7", "--", *command, set_clock=True
    )
    assert done.returncode == 0 and done.stderr.index("will be run many times") < done.stderr.index(
        "trial 1"
    )
    for line in (
        "export OPENBLAS_NUM_THREADS=1",
        'ENV OPENBLAS_NUM_THREADS="1"',
        "#SBATCH",
        "tb.use(tb.Settings(blas=1))",
    ):
        assert line in done.stdout
    profile = tomllib.loads(Path("threadbench.toml").read_text())
    assert profile["settings"]["blas"] == 1 and "heap" not in profile["settings"]
    assert profile["evidence"]["low"] > 1 and profile["machine"]["cpu_budget"] >= 2
    result = tb.load("script-tune.json").to_dict()
    assert [row["label"] for row in result["rows"]] == ["stock", "tuned"]
    assert {"library": "openblas (numpy)", "knob": "blas", "value": 1} in result["rows"][1][
        "observed"
    ]
    assert any("--check captured '2.5'" in (trial["reason"] or "") for trial in result["trials"])
    assert not any(
        "hunter2" in path.read_text() for path in Path().glob("[st]*.*") if path.suffix != ".py"
    )
    backend = optuna.storages.journal.JournalFileBackend("script-tune.optuna")
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    assert len(study.trials) == len(result["trials"]) and study.best_params["blas"] == 1
    assert "spent 50" in cli("exec", "--", *command[:2]).stderr


def test_with_no_gain_the_defaults_are_best_and_no_profile_is_overwritten():
    Path("threadbench.toml").write_text("format = 1\n[settings]\nblas = 1\n")
    done = cli("tune", "--", *clocks.taking(300), set_clock=True)
    assert done.returncode == 0 and "so the defaults stay" in done.stdout
    assert [row["label"] for row in tb.load("sh-tune.json").rows] == ["stock"]
    assert tomllib.loads(Path("threadbench-2.toml").read_text())["settings"] == {}
    assert "blas = 1" in Path("threadbench.toml").read_text()


def test_a_placeholder_and_a_printed_metric(set_clock):
    command = [
        "sh",
        "-c",
        "echo spent 100 >&2; echo 'warming up: 5 it/s'; echo $((1000 + 500 * {workers})) it/s",
    ]
    result = tune(
        command,
        params={"workers": "0..4:1"},
        metric=r"(\d+) it/s",
        higher_is_better=True,
        save_profile="p.toml",
    )
    metric = result.rows[1]["metrics"]["metric"]
    assert result.rows[1]["params"] == {"workers": 4} and result.settings == tb.Settings()
    assert (metric["value"], metric["speedup"]["ratio"]) == pytest.approx((3000, 3))
    assert (
        cli("exec", "--profile", "p.toml", "--", "echo", "{workers} {other}").stdout
        == "4 {other}\n"
    )


@pytest.mark.slow
def test_a_trial_over_the_memory_limit_or_far_too_slow_cannot_win():
    program = script("""
        import sys, time
        kind = sys.argv[1]
        held = b"x" * (300 << 20 if kind == "greedy" else 0)
        time.sleep(1000 if kind == "stuck" else 1)
        print({"plain": 9, "greedy": 1, "stuck": 1, "good": 3}[kind])
    """)
    kinds = {"kind": "plain,greedy,stuck,good"}
    result = tune(
        [sys.executable, program, "{kind}"],
        params=kinds,
        metric=r"\d",
        max_memory="200MB",
        heap="stock",
        allocator="stock",
        affinity="stock",
    )
    outcomes = {trial["params"]["kind"]: trial["status"] for trial in result.to_dict()["trials"]}
    assert outcomes["greedy"] != "ok" and outcomes["stuck"] == "pruned"
    assert result.to_dict()["tuning"]["params"] == {"kind": "good"}


def test_a_closure_with_a_knob_of_its_own_and_the_tail_objective(monkeypatch):
    monkeypatch.setitem(vars(POLICY), "tail_seconds", 0.3)
    pauses = {"spiky": [0.0005] * 19 + [0.05], "steady": [0.002]}

    def step(mode="spiky"):
        pauses[mode].append(pauses[mode].pop(0))
        clocks.spend(pauses[mode][0])

    result = tune(
        step,
        params={"mode": ["spiky", "steady"]},
        objective="tail",
        heap="stock",
        allocator="stock",
    )
    tuned = result.rows[1]
    assert tuned["params"] == {"mode": "steady"}
    assert tuned["metrics"]["tail"]["speedup"]["ratio"] > 2 and tuned["speedup"]["ratio"] < 1


def test_cpu_seconds_as_the_objective():
    def wait(how="busy"):
        end = time.process_time() + (0.005 if how == "busy" else 0)
        while time.process_time() < end:
            pass
        clocks.spend(0.05)

    result = tune(
        wait, params={"how": "busy,idle"}, objective="cpu", heap="stock", allocator="stock"
    )
    assert result.rows[1]["metrics"]["cpu"]["speedup"]["ratio"] > 3


@pytest.mark.slow
def test_start_up_knobs_are_read_back_from_a_command(one_pair):
    knobs = {"wait": "sleep", "heap": "keep", "inter_op": 3, "intra_op": 1}
    row = tb.sweep([sys.executable, "-c", "import torch"], progress=False, **knobs).rows[1]
    assert {
        (each["knob"], each["value"]) for each in row["observed"] if each["knob"] in knobs
    } == set(knobs.items())


def test_a_program_that_overrules_a_count_fails_that_trial():
    program = script("import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import numpy")
    row = tb.sweep([sys.executable, program], blas=[1, 2], progress=False).rows[1]
    assert "blas=2 did not take effect" in row["reason"]


def test_a_killed_tune_resumes_and_leaves_no_process():
    import psutil

    # The third trial stands still for as long as the gate is there.
    wait = (
        'while [ -e gate ] && [ "$(grep -o ratio run.json | wc -l)" -ge 2 ]; do touch at-gate; done'
    )
    command = ["sh", "-c", f"{wait}; echo spent {{n}}00 >&2"]
    arguments = ["tune", "--in-place", "--set", "n=9,8,7,6,1", "--out", "run.json", "--", *command]
    Path("gate").touch()
    run = subprocess.Popen([*ON_SET_CLOCK, *arguments], stderr=subprocess.DEVNULL)
    wait_for(Path("at-gate").exists)
    family = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(signal.SIGKILL)
    run.wait()
    wait_for(lambda: all(map(gone, family)))
    Path("gate").unlink()
    before = tb.load("run.json").to_dict()["trials"]
    after = json.loads(
        cli(*arguments[:1], "--resume", "--json", *arguments[1:], set_clock=True).stdout
    )
    assert [t["ratio"] for t in after["trials"][: len(before)]] == [t["ratio"] for t in before]
    assert after["tuning"]["params"] == {"n": 1}
    assert len({repr((t["params"], t["settings"])) for t in after["trials"]}) == len(
        after["trials"]
    )


@pytest.mark.slow
def test_an_inconclusive_tune_says_how_to_go_on_and_that_command_finishes_it():
    command = ["sh", "-c", "echo spent $(( ${OMP_WAIT_POLICY:+1} + 0 ? 100 : 300 )) >&2"]
    knobs = ["--wait", "stock,sleep", "--trials", "1"]
    first = cli("tune", *knobs, "--", *command, set_clock=True).stdout
    assert "inconclusive" in first and "tuned" not in first
    further = shlex.split(first.partition("To continue: ")[2].splitlines()[0])
    assert "faster" in cli(*further[1:], set_clock=True).stdout
    assert [path.name for path in Path().glob("*.toml")] == ["threadbench.toml"]
    assert tb.use().settings.wait == "sleep"


def test_over_the_memory_limit_the_settings_that_save_memory_come_first(set_clock):
    program = script("""
        import os, time, clocks
        held = b"x" * (0 if "MALLOC_TRIM_THRESHOLD_" in os.environ else 200 << 20)
        clocks.spend(100)
    """)
    result = tune([sys.executable, program], max_memory="150MB", trials=2)
    assert result.settings == tb.Settings(heap="return")


def test_a_dry_run_does_not_run_the_command():
    done = cli("tune", "--dry-run", "--", "touch", "ran")
    assert done.returncode == 0 and "would be run many times" in done.stderr and os.listdir() == []


def test_a_command_that_fails_exits_with_1():
    done = cli("tune", "--", "sh", "-c", "echo no data >&2; exit 3")
    assert done.returncode == 1 and "exited with status 3: no data" in done.stdout
    assert not Path("threadbench.toml").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--", "train.py"], "did you mean python train.py?"),
        (["--metric", "(", "--", "true"], "not a regular expression"),
        (["--objective", "tail", "--", "true"], "use --metric"),
        (["--objective", "tine", "--", "true"], "did you mean time?"),
        (["--max-memory", "lots", "--", "true"], "not a size"),
        (["--set", "blass=1", "--", "true"], "did you mean blas?"),
        (["--set", "blas=1", "--", "echo", "{blas}"], "reserved"),
        (["--save-profile", __file__, "--", "true"], "is not a profile"),
        (["vgg19", "--batch", "1..4"], "use sweep"),
        ([toy("nap"), "--check", "x"], "what a command prints"),
    ],
)
def test_bad_input(arguments, words):
    refused(cli("tune", *arguments), words)


def test_a_check_is_tried_on_stock_against_stock_first():
    with pytest.raises(ValueError, match="stock differs from itself"):
        tune(["date", "+%N"], check=r"\d+", rtol=0)
    with pytest.raises(ValueError, match="matches nothing"):
        tune(["true"], check="loss")


def test_a_check_compares_numbers_within_rtol_and_words_exactly():
    check = Check(r"loss (.*)", rtol=1e-3)
    check("loss 1,000.0 ok")
    check("other\nloss 1.0005e3 ok")
    for output in ("loss 1002 ok", "loss 1000 bad", "loss nan ok", "loss 1000 ok\nloss 1000 ok"):
        with pytest.raises(MeasureError):
            check(output)


def test_a_command_without_the_dashes_is_told_where_they_go():
    for name in ("tune", "sweep", "compare"):
        done = cli(name, sys.executable, "train.py", "--epochs", "2")
        refused(done, f"put -- before the command: threadbench {name} -- ")


def test_a_knobs_flag_narrows_the_search():
    done = cli("tune", toy("nap"), "--heap", "stock", "--wait", "sleep", "--dry-run")
    assert done.returncode == 0 and "Searching wait=sleep\n" in done.stderr, done.stderr


def test_a_noisy_confirmation_does_not_call_the_defaults_best():
    saved = json.loads((TESTS / "samples/tune-format-1.json").read_text())
    saved["tuning"] |= {"confirmed": False, "settings": {}, "gains": []}
    for ratio, high, words in ((0.9, 1.97, "too uneven"), (1, 1.1, "the defaults stay")):
        saved["rows"][1]["speedup"] |= {"ratio": ratio, "low": 0.9, "high": high}
        assert words in str(tb.load(script(json.dumps(saved), "result.json")))
