"""The private view of the files that each run of a searched command gets."""

import os
import pty
import shutil
import socket
import sqlite3
import subprocess
import sys
import uuid
from pathlib import Path

import clocks
import pytest
from conftest import COMMAND, ON_SET_CLOCK, cli, has_views, refused, script, wait_for

import threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._isolation.view import views_for
from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, Task, Turn

can_unshare = shutil.which("unshare") and not subprocess.call(["unshare", "-Urm", "true"])
pytestmark = pytest.mark.skipif(not can_unshare, reason="needs user namespaces")

UNPRIVILEGED = ["unshare", "--map-user=1000", "--map-group=1000"]
FORBIDDING = "for kind in user mnt; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done"
IN_A_CONTAINER = ["unshare", "-Ur", "sh", "-c", f'{FORBIDDING}; exec "$@"', "-"]
ONLY_HEAP = ["--heap", "keep", "--trials", "1"]
GAIN = 'echo spent $([ "$MALLOC_ARENA_MAX" ] && echo 100 || echo 300) >&2'


def snapshot(folder="project"):
    return {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode)
        for path in Path(folder).rglob("*")
    }


def tune(line, before=(), options=ONLY_HEAP):
    words = [*before, *ON_SET_CLOCK, "tune", *options, "--", "sh", "-ec", f"{line}\n{GAIN}"]
    done = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert "faster" in done.stdout.partition("\n")[0], done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project():
    Path("project/old, a:b").mkdir(parents=True)
    Path("project/model.pt").write_text("finished")
    Path("project/old, a:b/log").write_text("row\n")
    Path("project/opened").write_text("only opened")
    return snapshot()


CHANGES = """
    cd project
    test "$(cat model.pt)" = finished && test ! -e new && test -d 'old, a:b'
    echo partial > model.pt; echo > new; : >> opened; chmod 0 new; rm -r 'old, a:b'
"""


@pytest.mark.slow
@pytest.mark.parametrize("before", [[], UNPRIVILEGED], ids=["as it is", "unprivileged"])
def test_every_run_starts_from_the_same_files_and_changes_none(project, before):
    elsewhere = [Path(place, uuid.uuid4().hex) for place in ("/var/tmp", "/dev/shm", Path.home())]
    printed = tune(
        CHANGES + "".join(f"mkdir {each}; echo > {each}/f\n" for each in elsewhere), before
    )
    assert snapshot() == project and not any(map(Path.exists, elsewhere))
    (line,) = [each for each in printed.splitlines() if "would have changed" in each]
    assert "project/model.pt, project/new, project/old, a:b" in line and "opened" not in line
    assert f"{elsewhere[0]}/f" in line


@pytest.mark.slow
def test_a_folder_with_another_file_system_mounted_inside_it(project):
    Path("project/data").mkdir()
    Path("disk").mkdir()
    mounting = ["unshare", "-Urm", "sh", "-c", 'mount --bind disk project/data; exec "$@"', "-"]
    before = snapshot()
    changes = CHANGES.replace("rm -r 'old, a:b'", "rm */log; test ! -e data/out; echo > data/out")
    printed = tune(changes, [*mounting, *UNPRIVILEGED])
    assert snapshot() == before and not os.listdir("disk") and "project/data/out" in printed


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give files to another group")
def test_a_teams_files_can_be_changed_in_the_view(project):
    for path in (Path("project"), *Path("project").rglob("*")):
        os.chown(path, -1, 4321)
    tune(CHANGES, UNPRIVILEGED)
    assert snapshot() == project


@pytest.mark.slow
def test_a_training_script_that_resumes_and_logs():
    Path("project").mkdir()
    sqlite3.connect("project/runs.db").execute("create table steps (step)").connection.close()
    program = """
        import csv, os, sqlite3, clocks, torch
        os.chdir("project")
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        first = torch.load("last.pt")["step"] if os.path.exists("last.pt") else 0
        database = sqlite3.connect("runs.db")
        clocks.spend(1)
        for step in range(first + 1, 7):
            model(torch.ones(8)).sum().backward()
            clocks.spend(1 if "MALLOC_ARENA_MAX" in os.environ else 3)
            optimizer.step()
            torch.save({"step": step}, "last.pt")
            with open("metrics.csv", "a") as file, database:
                csv.writer(file).writerow([step])
                database.execute("insert into steps values (?)", [step])
    """
    before = snapshot()
    done = cli("tune", *ONLY_HEAP, "--", sys.executable, script(program), set_clock=True)
    assert "faster in 6 optimizer steps" in done.stdout, done.stdout + done.stderr
    assert "changed project/last.pt, project/metrics.csv, project/runs.db." in done.stdout
    assert snapshot() == before


def test_nothing_is_changed_or_left_after_sigkill(project, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    os.mkfifo("bell")
    words = [
        *COMMAND,
        "tune",
        "--",
        "sh",
        "-c",
        f"{CHANGES}\necho > $0; sleep 999",
        f"{Path.cwd()}/bell",
    ]
    with subprocess.Popen(words, env=os.environ | {"TMPDIR": str(temporary)}) as process:
        Path("bell").read_text()
        assert os.listdir(temporary)
        process.kill()
    wait_for(lambda: not os.listdir(temporary))
    assert snapshot() == project


def test_a_sweeps_search_and_its_rows_are_protected_too(project, set_clock):
    result = tb.sweep(["sh", "-ec", f"{CHANGES}\n{GAIN}"], progress=False)
    assert [row["status"] for row in result.rows] == ["ok", "ok"] and snapshot() == project
    assert "would have changed project/model.pt" in str(result)


def runs(line, count):
    """What each of some runs prints."""
    argv = ["sh", "-c", line]
    with views_for(argv) as views, Engine(resolve(argv), None, None, views=views) as engine:
        printed = [engine.measure(0, Task({}, "run"), Turn()).output for _ in range(count)]
        return printed, views.changed


@pytest.mark.parametrize(
    "cache", ["$XDG_CACHE_HOME/hub", "pkg/__pycache__", "x/models--a--b/blobs"]
)
def test_caches_last_between_runs_and_not_beyond(cache):
    printed, changed = runs(f"mkdir -p {cache}; echo run >> {cache}/f; wc -l < {cache}/f", 3)
    assert printed == ["1\n", "2\n", "3\n"] and not changed
    assert not os.path.exists(os.path.expandvars(cache))


def test_a_server_on_a_socket_can_be_reached():
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := f"/tmp/{uuid.uuid4().hex}")
        server.listen()
        program = script(
            f"import socket; socket.socket(socket.AF_UNIX).connect({path!r}); print(1)"
        )
        try:
            assert runs(f"{sys.executable} {program}", 1)[0] == ["1\n"]
        finally:
            os.unlink(path)


def test_a_run_is_stopped_before_its_files_fill_the_disk(monkeypatch):
    real, left = shutil.disk_usage, [1 << 40]
    monkeypatch.setattr(shutil, "disk_usage", lambda p: real(p)._replace(free=(left or [0]).pop()))
    with pytest.raises(MeasureError, match="nearly filled"):
        runs("sleep 999", 1)


def test_changes_are_not_kept_in_memory_where_there_is_a_disk(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/dev/shm")
    with views_for(["true"]) as views:
        assert not views.folder.is_relative_to("/dev/shm")


@pytest.mark.slow
def test_with_no_view_it_needs_in_place(project):
    assert has_views()
    for name in ("tune", "sweep"):
        words = [*IN_A_CONTAINER, *COMMAND, name, "--", "sh", "-c", CHANGES]
        done = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        refused(done, "no private view", "may be replaced by a partial one", "--in-place")
    assert snapshot() == project and os.listdir() == ["project"]
    tune("touch ran", IN_A_CONTAINER, [*ONLY_HEAP, "--in-place"])
    assert Path("ran").exists()


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 2)])
def test_or_a_yes_at_the_terminal(answer, status):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = ["sh", "-c", f"touch ran; {clocks.taking(100)[-1]}"]
    words = [*IN_A_CONTAINER, *ON_SET_CLOCK, "tune", *ONLY_HEAP, "--", *command]
    with subprocess.Popen(words, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # the terminal's other end closes
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == status and b"Go on? [y/N]" in shown
    assert Path("ran").exists() == (status == 0)


def test_a_program_that_another_service_starts_is_beyond_the_view():
    refused(cli("tune", "--", "sh", "-c", "srun python train.py"), "srun starts", "--in-place")
