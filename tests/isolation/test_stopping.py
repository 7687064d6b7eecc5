"""A run that is stopped is asked first, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import pytest
from conftest import COMMAND, cli, git, gone, needs_cpus, script, wait_for

from threadbench._builtin.registry import resolve
from threadbench._isolation import cleanup
from threadbench._isolation.scratch import scratch_folder
from threadbench._measure.engine import Engine
from threadbench._measure.group import ProcessGroup
from threadbench._measure.messages import Task, Turn

TIDY = """
    import pathlib, sys, tempfile, time
    from multiprocessing.shared_memory import SharedMemory

    def work():
        global held
        if "held" not in globals():
            name = pathlib.Path("name").read_text()
            held = SharedMemory(name, True, 4096), tempfile.TemporaryDirectory(dir="temporary")

    if __name__ == "__main__":
        work()
        print(flush=True)
        time.sleep(999)
"""


@pytest.fixture
def leftovers():
    Path("name").write_text(name := uuid.uuid4().hex)
    Path("temporary").mkdir()
    return lambda: [*Path("/dev/shm").glob(name), *Path("temporary").iterdir()]


def started(*argv):
    group = ProcessGroup(argv, os.environ, stdout=subprocess.PIPE)
    with group.process.stdout:
        group.process.stdout.readline()
    return group


def test_a_suspended_python_program_cleans_up_after_itself(leftovers):
    group = started(sys.executable, script(TIDY))
    assert len(leftovers()) == 2
    group.suspend()
    group.close(grace=600)
    assert not leftovers()


def test_so_does_a_functions_worker(leftovers, monkeypatch):
    monkeypatch.setattr("threadbench._measure.worker.process.GRACE_SECONDS", 600)
    with Engine(resolve(f"{script(TIDY)}:work"), None, None) as engine:
        engine.measure(0, Task({}, "run"), Turn())
        assert len(leftovers()) == 2
    assert not leftovers()


def test_a_handler_for_sigterm_gets_that():
    program = script("""
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        print(flush=True)
        time.sleep(999)
    """)
    group = started(sys.executable, program)
    group.close(grace=600)
    assert group.process.returncode == 7


def test_one_that_does_not_listen_is_killed():
    group = started("sh", "-c", "trap '' INT TERM; echo; sleep 999")
    family = group.members(fresh=True)
    group.close()
    assert group.process.returncode == -signal.SIGKILL and all(map(gone, family))


def test_a_command_is_the_kernels_first_choice_when_memory_runs_out():
    with Engine(resolve(["cat", "/proc/self/oom_score_adj"]), None, None) as engine:
        assert engine.measure(0, Task({}, "run"), Turn()).output == "1000\n"


@needs_cpus(2)
def test_the_copies_of_exec_end_when_it_is_killed():
    job = ["env", "-i", "sh", "-c", "echo $$; exec sleep 999"]
    words = [*COMMAND, "exec", "--instances", "2", "--", *job]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        copies = [psutil.Process(int(process.stdout.readline())) for _ in range(2)]
        # A copy with no variables is known only by its id, which the guardian gets just after.
        own = psutil.Process(process.pid)
        for _ in range(3):
            time.sleep(0.1)
            wait_for(lambda: own.status() == psutil.STATUS_SLEEPING)
        process.kill()
    wait_for(lambda: all(map(gone, copies)))


@pytest.fixture
def repository(tmp_path_factory, monkeypatch):
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "a")
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(temporary))
    return temporary


def test_a_killed_comparison_leaves_no_worktree(repository):
    waiting = ["sh", "-c", f"touch {Path.cwd()}/running; sleep 999"]
    with subprocess.Popen([*COMMAND, "compare", "--git", "HEAD", "--", *waiting]) as process:
        wait_for(Path("running").exists)
        assert len(git("worktree", "list").splitlines()) == 3
        process.kill()
    wait_for(lambda: not os.listdir(repository))
    assert len(git("worktree", "list").splitlines()) == 1


def test_what_outlives_the_guardian_goes_with_the_next_run(repository):
    with scratch_folder(repository) as in_use:
        abandoned = Path(tempfile.mkdtemp(prefix=in_use.name[:-8], dir=repository))
        (abandoned / ".in-use").touch()
        git("worktree", "add", "-q", "--detach", str(abandoned / "a"))
        git("worktree", "add", "-q", "--detach", str(repository / "the user's"))
        cli("compare", "--git", "HEAD", "--", "false")
        assert in_use.exists() and not abandoned.exists()
    assert len(git("worktree", "list").splitlines()) == 2


def test_a_folder_without_permissions_is_removed():
    Path("top/a/b/c").mkdir(parents=True)
    for folder in ("top/a/b", "top/a"):
        os.chmod(folder, 0)
    cleanup.remove_tree("top")
    assert not os.listdir()
