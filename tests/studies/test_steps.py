"""``tune`` on a torch program's steps, and on programs that do less than they should.

The programs set the clock, so which setting is faster does not depend on the machine.
"""

import json
import sys
from pathlib import Path

import clocks
import psutil
import pytest
from conftest import TESTS, cli, needs_kernels, refused, script

import threadbench as tb
from threadbench._studies.trials.step_window import StepWindow

ONLY_LINEAR = [
    word
    for knob in ("intra_op", "blas", "affinity", "wait", "heap", "huge_pages", "allocator", "fuse")
    for word in ("--set", f"{knob}=stock")
]
TRAINING = """
    import os, sys, clocks, torch

    with open("starts", "a") as starts:
        print(os.getpid(), file=starts)
    clocks.spend(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    model(torch.ones(1, 8))
    for step in range(int(sys.argv[1])):
        output = model(torch.randn(4, 8))
        said = {each.knob: each.value for each in torch.nn.Module.__call__.threadbench_read_back()}
        clocks.spend(0.15 if said.get("linear") == "onednn" else 0.45)
        output.sum().backward()
        optimizer.step()
"""


def tuned(*words):
    done = cli("tune", "--out", "r.json", *words, set_clock=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, json.loads(Path("r.json").read_text())


@pytest.mark.slow
def test_an_endless_job_is_tuned_on_its_steps_with_its_gradients_checked():
    command = ["--", sys.executable, script(TRAINING), "1000000000"]
    printed, result = tuned("--steps", "9", "--in-place", *ONLY_LINEAR, *command)
    assert "faster in 8 optimizer steps, confirmed" in printed and "whole run" not in printed
    assert "Layers reached: linear 2 of 2" in printed and "in the gradients" in printed
    assert "with tb.use(tb.Settings(linear='onednn'))" in printed
    stock, winner = result["rows"]
    assert stock["phase"] == "steps" and winner["metrics"]["gradient_error"]["value"] < 1e-4
    assert tb.use().settings == tb.Settings(linear="onednn")
    assert not any(map(psutil.pid_exists, map(int, Path("starts").read_text().split())))


@pytest.mark.slow
def test_trials_share_a_run_and_a_precision_wins_only_within_its_tolerance():
    program = script("""
        import os, socket, clocks, torch

        only_one = socket.socket(socket.AF_UNIX)
        only_one.bind("\\0" + os.getcwd()[-60:])
        with open("starts", "a") as starts:
            print(os.getpid(), file=starts)
        clocks.spend(1)
        model, x = torch.nn.Linear(64, 64), torch.randn(4, 64)
        with torch.no_grad():
            for step in range(30):
                error = (model(x) - x @ model.weight.T - model.bias).abs().max()
                clocks.spend(0.05 if error > 1e-4 else 0.3)
    """)
    flags = ["--set", "precision=int8", "--rtol", "1e-4", "--trials", "2"]
    printed, result = tuned(*flags, *ONLY_LINEAR, "--", sys.executable, program)
    first = result["trials"][0]
    assert first["settings"]["precision"] == "int8" and first["ratio"]
    assert first["status"] == "failed" and 1e-4 < first["error"] < 0.05
    assert "outputs differ from stock's" in first["reason"] and "precision  gain" in printed
    assert "precision" not in result["tuning"]["settings"]


@pytest.mark.slow
def test_the_whole_run_is_reported_where_it_was_seen_to_end():
    printed, result = tuned(
        *ONLY_LINEAR, "--steps", "20", "--", sys.executable, script(TRAINING), "12"
    )
    assert "in 12 optimizer steps" in printed and "The whole run gains" in printed
    stock, winner = result["rows"]
    assert stock["metrics"]["whole_run"]["value"] > stock["seconds"]
    assert winner["metrics"]["whole_run"]["speedup"]["pairs"] == winner["speedup"]["pairs"]


@pytest.mark.parametrize(
    "handler, reason",
    [
        ("traceback.print_exc()", "traceback"),
        ("print('giving up:', repr(error))", "MemoryError"),
        ("pass", "ended before stock's last line"),
    ],
)
def test_a_program_that_catches_its_own_exception_cannot_win(handler, reason):
    program = script(f"""
        import os, clocks, traceback
        try:
            print("starting")
            if "MALLOC_ARENA_MAX" in os.environ:
                raise MemoryError
            clocks.spend(200)
            print("score 0.93")
        except MemoryError as error:
            {handler}
    """)
    _, result = tuned("--set", "heap=keep", "--trials", "1", "--", sys.executable, program)
    (trial,) = result["trials"]
    assert trial["status"] == "failed" and reason in trial["reason"]
    assert result["tuning"]["settings"] == {}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--objective", "cpu"]])
def test_a_run_with_fewer_steps_cannot_win(flags):
    program = script("""
        import os, clocks, torch
        clocks.spend(100)
        model = torch.nn.Linear(2, 2)
        for step in range(2 if "MALLOC_ARENA_MAX" in os.environ else 12):
            model(torch.ones(2))
            clocks.spend(1)
    """)
    _, result = tuned("--heap", "keep", "--trials", "1", *flags, "--", sys.executable, program)
    assert "2 model calls" in result["trials"][0]["reason"] and not result["tuning"]["settings"]


def test_a_search_that_was_cut_short_does_not_call_the_defaults_best():
    saved = json.loads((TESTS / "samples/tune-format-1.json").read_text())
    saved["trials"] = saved["trials"][:1]
    saved["rows"][1]["speedup"] |= {"ratio": 1, "low": 0.9, "high": 1.1}
    saved["tuning"] |= {"confirmed": False, "settings": {}, "gains": [], "searched": False}
    assert "--trials allowed 1 trial" in str(tb.load(script(json.dumps(saved), "result.json")))
    saved["tuning"]["seconds_wanted"] = 400
    printed = str(tb.load(script(json.dumps(saved), "result.json")))
    assert "the budget ended after 1 trial" in printed and "Try `--budget 7m`" in printed


def test_a_short_budget_says_how_long_would_do():
    printed, _ = tuned(
        "--budget", "8000s", "--wait", "stock,spin,sleep", "--", *clocks.taking(1500)
    )
    assert "Try `--budget" in printed and "defaults stay" not in printed


@pytest.mark.slow
def test_what_steps_and_model_knobs_cannot_do_is_refused():
    plain = ["--", sys.executable, "-c", "pass"]
    refused(cli("tune", "mlp", "--steps", "5"), "--steps is for the loop of a command")
    refused(cli("tune", "--steps", "0", *plain), "steps")
    refused(cli("tune", "--steps", "5", "--check", "x", *plain), "leave out --check")
    refused(cli("sweep", "--precision", "bf16", *plain), "only tune")
    assert "--steps found none" in cli("tune", "--steps", "5", *plain).stderr
    assert "it called no torch model" in cli("tune", "--conv", "winograd", *plain).stderr


@pytest.mark.parametrize("count", [1, 2, 3, 4, 19, 500])
@pytest.mark.parametrize("seconds", [0.001, 0.3, 5])
def test_trials_and_turns_keep_within_the_stretch(count, seconds):
    window = StepWindow("call", [seconds * (at + 1) for at in range(count)], True, 1, 1, True)
    position = trials = 0
    while steps := window.trial(position):
        warm, until = steps
        assert position <= warm < until <= count and (warm > 0 or count == 1)
        position = until
        trials += 1
    assert trials >= 1
    assert window.turns() == sorted(set(window.turns())) and window.turns()[-1] == count


@pytest.mark.slow
def test_the_doctor_says_where_a_torch_programs_time_goes():
    program = script("""
        import time, torch

        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 10 ** 6

            def __getitem__(self, at):
                time.sleep(0.2)
                return torch.ones(64, 96, 96)

        model = torch.nn.Conv2d(64, 64, 3)
        for step, batch in zip(range(5), torch.utils.data.DataLoader(Slow())):
            until = time.monotonic() + 0.3
            while time.monotonic() < until:
                model(batch)
    """)
    report = json.loads(cli("doctor", "--json", "--", sys.executable, program).stdout)
    assert {"convolutions", "data-loading"} <= {each["cause"] for each in report["findings"]}
    assert set(list(report["program"]["torch_seconds"])[:2]) == {"convolutions", "waiting for data"}


@pytest.mark.slow
def test_a_program_that_replaces_itself_is_judged_on_whole_runs():
    program = script("""
        import os, sys, torch
        for _ in range(10 if len(sys.argv) == 1 else 3):
            torch.nn.Linear(2, 2)(torch.ones(2))
        if len(sys.argv) == 1:
            os.execv(sys.executable, [sys.executable, __file__, "again"])
        print("spent 100", file=sys.stderr)
    """)
    _, result = tuned("--heap", "keep", "--trials", "1", "--", sys.executable, program)
    assert result["rows"][0]["phase"] == "run" and result["trials"][0]["status"] == "ok"


CAPTURED = """
    import sys, clocks, torch

    class Net(torch.nn.Conv2d):
        def forward(self, x):
            noise = torch.randn(x.shape, generator=own) if sys.argv[1] == "unsteady" else 0
            return super().forward(x + noise).relu()

    model, own = Net(8, 8, 3), torch.Generator()
    clocks.spend(1)
    with torch.no_grad():
        for step in range(4):
            model(torch.ones(1, 8, 9, 9))
            readings = torch.nn.Module.__call__.threadbench_read_back()
            said = {each.knob: each.value for each in readings}
            clocks.spend(1 if said.get("fuse") or said.get("conv") else 3)
"""


@pytest.mark.slow
@needs_kernels()
def test_a_model_is_judged_as_it_runs_once_its_graph_is_captured():
    printed, result = tuned(*ONLY_FUSE, "--", sys.executable, script(CAPTURED), "steady")
    assert result["tuning"]["settings"] == {"fuse": True} and "fuse 1 of 1" in printed


SLOW_TO_CAPTURE = """
    import os, sys, clocks, torch

    class Net(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(x).relu()

    def slowly(*arguments, compile=torch.compile, **options):
        clocks.spend(20)
        return compile(*arguments, **options)

    model, torch.compile = Net(8, 8, 3), slowly
    clocks.spend(1)
    with torch.no_grad():
        for step in range(int(sys.argv[1])):
            model(torch.ones(1, 8, 9, 9))
            readings = torch.nn.Module.__call__.threadbench_read_back()
            said = {each.knob: each.value for each in readings}
            clocks.spend(1 if said.get("fuse") else 2 if said else 3)
    print("captured" if said.get("fuse") else "not captured")
"""
ONLY_FUSE = [*ONLY_LINEAR[:-2], "--conv", "stock", "--memory-format", "stock", "--trials", "1"]


@pytest.mark.slow
@needs_kernels()
def test_exec_captures_early_only_for_the_command_that_was_seen_to_repay_it():
    command = ["--", sys.executable, script(SLOW_TO_CAPTURE)]
    printed, _ = tuned(*ONLY_FUSE, *command, "30")
    assert "runs long enough" in printed and "export THREADBENCH_CAPTURE=early" in printed
    assert cli("exec", *command, "30").stdout == "captured\n"
    assert cli("exec", *command, "3").stdout == "not captured\n"


@pytest.mark.slow
@needs_kernels()
def test_a_script_too_short_for_a_capture_is_told_what_exec_gives_it():
    printed, result = tuned(*ONLY_FUSE, "--", sys.executable, script(SLOW_TO_CAPTURE), "4")
    assert "once warm" in printed and not result["tuning"]["captures_early"]
    whole_run = result["rows"][1]["metrics"]["whole_run"]
    assert whole_run["speedup"]["ratio"] == pytest.approx((1 + 4 * 3) / (1 + 4 * 2))


def test_the_report_says_how_long_a_run_must_be_to_repay_a_capture():
    saved = json.loads((TESTS / "samples/tune-format-1.json").read_text())
    saved["rows"][1]["speedup"]["ratio"] = 2
    saved["rows"][1]["metrics"]["capture"] = {"value": 12, "unit": "s", "better": "lower"}
    printed = " ".join(str(tb.load(script(json.dumps(saved), "result.json"))).split())
    assert "takes 12 s" in printed and "takes stock 24 s or more" in printed


@pytest.mark.slow
def test_a_knob_that_cannot_be_checked_cannot_win():
    held = [*ONLY_LINEAR, "--conv", "direct", "--memory-format", "stock", "--trials", "1"]
    _, result = tuned(*held, "--", sys.executable, script(CAPTURED), "unsteady")
    assert "could not be checked" in result["trials"][0]["reason"]
    assert result["tuning"]["settings"] == {}
