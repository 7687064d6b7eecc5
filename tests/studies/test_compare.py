"""``compare`` on real functions, commands, revisions and saved results."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import clocks
import pytest
from conftest import COMMAND, TESTS, cli, gate, git, needs_cpus, refused, script, toy, wait_for

import threadbench as tb

WIDE = {"threshold": "30%", "progress": False}
WAITS = toy("waits")


def verdicts(rows):
    return [row["speedup"]["verdict"] for row in rows if row["speedup"]]


def test_two_closures():
    def napping(seconds):
        return lambda: clocks.spend(seconds)

    result = tb.compare(napping(0.012), napping(0.003), **WIDE)
    first, second = result.rows
    assert verdicts(result.rows) == ["faster"] and 2 < second["speedup"]["ratio"] < 5
    assert second["speedup"]["pairs"] >= 5  # a huge ratio is measured again
    assert len(first["samples"]) == second["speedup"]["pairs"]
    assert "faster than <lambda> (a)" in str(result).splitlines()[0]
    assert result.plot().axes


@pytest.mark.slow
def test_more_memory_is_a_regression_and_the_comment_says_so():
    arguments = (WAITS, "--b", "megabytes=25", "--set", "ms=4,5", "--threshold", "30%")
    done = cli("compare", *arguments, "--fail-on-regression", "--format", "markdown")
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("**megabytes=25 against stock, 2 rows: 2 with more memory")
    assert done.stdout.index("| more |") < done.stdout.index("<details>")
    assert "Saved" not in done.stdout and "Saved waits-compare.json" in done.stderr


@pytest.mark.slow
def test_two_commands_and_a_failing_one():
    both = ["--", *clocks.taking(5), "--", *clocks.taking(20)]
    done = cli("compare", "--json", "--threshold", "30%", *both, set_clock=True)
    assert done.returncode == 0 and verdicts(json.loads(done.stdout)["rows"]) == ["slower"]
    done = cli("compare", "sleep 0.01", "sh -c 'echo broke >&2; exit 3'")
    assert done.returncode == 1 and "exited with status 3: broke" in done.stdout


@pytest.mark.slow
@needs_cpus(2)
def test_two_settings_and_what_they_cannot_show():
    target = toy("likes_one_blas_thread")
    result = tb.compare(target, a={"blas": 2}, b=tb.Settings(blas=1), **WIDE)
    assert verdicts(result.rows) == ["faster"] and not result.to_dict()["warnings"]
    one = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *COMMAND, "compare", target]
    done = subprocess.run([*one, "--b", "blas=1,numba=1"], capture_output=True, text=True)
    for words in ("CPU budget is 1", "Both sides ran with blas=1", "reports the setting: numba"):
        assert words in done.stdout


@pytest.mark.slow
def test_an_interrupted_comparison_goes_on_from_its_samples():
    words = [
        "compare",
        WAITS,
        "--a",
        "ms=9",
        "--b",
        "ms=3",
        "--threshold",
        "30%",
        "--out",
        "c.json",
    ]
    is_at_gate = gate("c.json", rows=1)
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, text=True) as process:
        wait_for(is_at_gate)
        process.send_signal(signal.SIGINT)
        assert "--resume" in process.communicate()[0] and process.returncode == 130
    Path("gate").unlink()
    before = tb.load("c.json").rows[0]["samples"]
    assert cli(*words, "--resume").returncode == 0
    after = tb.load("c.json")
    assert after.complete and verdicts(after.rows) == ["faster"]
    assert after.rows[0]["samples"][: len(before)] == before


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A src layout that is on the path as an editable install would be, slower at HEAD."""
    (tmp_path / "a repo/src/pkg").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a repo")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("src"))
    git("init", "-q", "-b", "main")
    for branch, seconds in (("main", 0.04), ("work", 0.075)):
        git("checkout", "-q", "-B", branch)
        script(f"import clocks\ndef go(n=1): clocks.spend({seconds} * n)", "src/pkg/__init__.py")
        shutil.copy(clocks.__file__, "src")
        git("add", "-A"), git("commit", "-q", "-m", branch)
    script("raise SystemExit('uncommitted code ran')", "src/pkg/__init__.py")
    script("import pkg\ndef bench(): pkg.go(0.1)\nif __name__ == '__main__': pkg.go(4)", "bench.py")


@pytest.mark.slow
@pytest.mark.parametrize("target", [["suite.yaml"], ["--", sys.executable, "bench.py"]])
def test_git_revisions_run_their_own_code_and_leave_the_tree_alone(repository, target):
    script("benchmarks: [{name: go, target: 'bench.py:bench'}]", "suite.yaml")
    state = git("status", "--porcelain"), git("worktree", "list"), git("diff")
    options = ("--git", "main..HEAD", "--threshold", "20%", "--out", "../c.json")
    done = cli("compare", *options, "--fail-on-regression", *target, set_clock=True)
    assert done.returncode == 1 and "slower than main" in done.stdout, done.stdout + done.stderr
    assert "imported its own src/clocks.py, src/pkg/__init__.py" in done.stdout
    assert "uncommitted" in done.stdout
    places = tb.load("../c.json").to_dict()["environments"].values()
    assert [each["commit"] for each in places] == git("rev-parse", "main", "HEAD").split()
    assert (git("status", "--porcelain"), git("worktree", "list"), git("diff")) == state


@pytest.mark.slow
def test_a_side_that_imports_the_users_tree_fails(repository):
    git("checkout", "src")
    script(
        f"import sys; sys.path.insert(0, {os.path.abspath('src')!r})\nfrom pkg import go",
        "bench.py",
    )
    done = cli("compare", "bench.py:go", "--git", "main")
    assert done.returncode == 1 and "it imported clocks from" in done.stdout
    refused(cli("compare", "bench.py:go", "--git", "mian..HEAD"), "no revision 'mian'")
    refused(cli("compare", "bench.py:go", "--git", "main", "--build", "exit 4"), "status 4 in main")
    assert len(git("worktree", "list").splitlines()) == 1


def test_saved_results_are_judged_more_widely_and_their_differences_listed():
    old = TESTS / "samples/sweep-format-1.json"
    new = json.loads(old.read_text())
    new["environments"]["e1"]["software"]["torch"] = "9.0"
    for row, factor in ((new["rows"][0], 3), (new["rows"][1], 1.08)):
        row["samples"] = [[factor * each for each in process] for process in row["samples"]]
    Path("new.json").write_text(json.dumps(new))
    done = cli("compare", old, "new.json", "--fail-on-regression")
    assert done.returncode == 1 and "rows: 1 slower;" in done.stdout
    assert "not measured in turns" in done.stdout and "is 9.0" in done.stdout
    rows = tb.compare(tb.load(old), tb.load(old)).rows
    assert set(verdicts(rows)) <= {"same", "unsure"} and not rows[1]["speedup"]["paired"]
    assert os.listdir() == ["new.json"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([WAITS], "two sides"),
        ([WAITS, "--b", "mss=1"], "did you mean ms?"),
        ([WAITS, "--b", "blas=1..4"], "one value of blas"),
        ([WAITS, "--b", "ms=1", "--set", "ms=1,2"], "several values"),
        ([WAITS, "--b", "blas=1", "--threshold", "5"], "write 5%"),
        ([WAITS, toy("two_phases")], "no phase in common"),
        ([WAITS, "--git", "main"], "not a git repository"),
        ([WAITS, "old.json"], "another saved result"),
        (["--", "a", "--", "b", "--", "c"], "in quotes"),
    ],
)
def test_bad_requests_are_refused(arguments, words):
    refused(cli("compare", *arguments), words)
    assert not os.listdir()
