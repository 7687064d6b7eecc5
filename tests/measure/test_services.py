"""``tune`` and ``sweep`` on real servers.

The servers say how fast they are, and the load prints that, so no test depends on the machine.
"""

import json
import shlex
import socket
import sys
from pathlib import Path

import psutil
import pytest
from conftest import cli, gone, needs_cpus, refused, script

import threadbench as tb
from threadbench._measure.service.server import answers
from threadbench._workloads.readout import Readout, UnreadableOutput

SERVER = """
    import http.server, os, sys, traceback

    with open(os.environ["STARTS"], "a") as starts:
        print(os.getpid(), file=starts)
    {setup}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            workers, variables = int(sys.argv[2]), os.environ
            self.send_response(200)
            self.end_headers()
            self.wfile.write(str({answer}).encode())

        def log_message(self, *_):
            pass

    http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
LOAD = """
    import http.client, os, sys
    assert "MALLOC_ARENA_MAX" not in os.environ
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", "/")
    print(connection.getresponse().read().decode())
"""
RATE = ["--metric", r"rps (\S+)", "--higher-is-better"]
ONLY_WORKERS = [f"--{knob}=stock" for knob in ("heap", "huge-pages", "allocator", "affinity")]


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def run(port, tmp_path):
    """Run a command on a server that gives ``answer``. No process or port may be left."""
    starts = tmp_path / "starts"
    starts.touch()

    def run(command, answer, *flags, setup="", workers="{workers}"):
        server = [sys.executable, script(SERVER.format(answer=answer, setup=setup)), port, workers]
        load = shlex.join([sys.executable, script(LOAD, "load.py"), str(port)])
        words = ["--in-place", "--out", "r.json", "--load", load, *flags, "--", *server]
        done = cli(command, *words, env={"STARTS": str(starts)})
        run.starts = [int(each) for each in starts.read_text().split()]
        assert all(not psutil.pid_exists(pid) or gone(psutil.Process(pid)) for pid in run.starts)
        assert not answers(f"tcp://127.0.0.1:{port}")
        return done

    return run


@pytest.mark.slow
def test_the_best_workers_within_the_limit_win(run, port):
    answer = 'f"rps {10 * workers} p99 {100 * workers}"'
    limits = ["--require", r"p99 (\S+) < 350", "--set", "workers=1,3,4"]
    done = run("tune", answer, "--ready", port, *RATE, *limits, *ONLY_WORKERS)
    assert "3.00× [3.00, 3.0" in done.stdout, done.stdout + done.stderr
    assert tb.use().params == {"workers": 3}
    (broken,) = [line for line in done.stdout.splitlines() if "breaks a limit" in line]
    assert broken.split()[1:5] == ["40.0", "400", "1", "workers=4"]
    assert Path("r.png").stat().st_size and "limit \\u003c 350" in tb.load("r.json").report("html")


@pytest.mark.slow
def test_a_stock_that_breaks_the_limit_yields_to_a_slower_set_up(run):
    answer = 'f"rps {10 * workers} p99 {100 * workers}ms"'
    limits = ["--require", r"p99 (\S+) < 0.15s", "--set", "workers=2,1"]
    done = run("tune", answer, *RATE, *limits, *ONLY_WORKERS)
    assert "best settings within the limits" in done.stdout, done.stdout + done.stderr
    assert tb.use().params == {"workers": 1}


@pytest.mark.slow
def test_a_server_that_logs_new_errors_cannot_win(run):
    answer = "'rps 1' if workers == 1 else print('ValueError: no', file=sys.stderr) or 'rps 9'"
    done = run("tune", answer, *RATE, "--set", "workers=1,2", *ONLY_WORKERS)
    assert "ValueError" in done.stderr and tb.use().params == {"workers": 1}


@pytest.mark.slow
@needs_cpus(2)
def test_threads_and_model_knobs_change_without_a_restart(run):
    setup = "import torch; model = torch.nn.Linear(64, 64)"
    answer = '(model(torch.ones(8, 64)), f"rps {100 / torch.get_num_threads()}")[1]'
    fixed = [*ONLY_WORKERS, "--wait=stock", "--blas=stock", "--intra-op=stock,1"]
    done = run("tune", answer, *RATE, *fixed, setup=setup, workers="1")
    result = json.loads(Path("r.json").read_text())
    assert result["tuning"]["settings"] == {"intra_op": 1}, done.stdout + done.stderr
    checked = [each for each in result["trials"] if "linear" in each["settings"]]
    assert checked[0]["status"] == "ok" and checked[0]["error"] < 1e-5
    assert len(run.starts) == 1 + 2 * result["rows"][1]["speedup"]["pairs"]


@pytest.mark.slow
def test_a_sweep_measures_each_set_up_with_the_settings_on_the_server_alone(run, port):
    answer = """f"rps {workers * (20 if 'MALLOC_ARENA_MAX' in variables else 10)} p99 7" """
    axes = ["--set", "workers=1,2", "--heap", "stock,keep"]
    done = run("sweep", answer, "--ready", f"http://127.0.0.1:{port}/", *RATE, *axes)
    assert "best median is rps 40.0, with workers=2 heap=keep" in done.stdout, done.stderr
    gains = [row["metrics"]["metric"].get("speedup") for row in tb.load("r.json").rows]
    assert [each["ratio"] for each in gains if each] == pytest.approx([2, 2])


@pytest.mark.slow
def test_a_metric_that_matches_nothing_is_refused_after_one_start(run):
    done = run("tune", "'nothing'", *RATE, workers="1")
    assert done.returncode == 2 and "matches nothing" in done.stderr and len(run.starts) == 1


def test_a_server_that_dies_is_reported_with_its_last_words(run):
    done = run("tune", "1", *RATE, setup="sys.exit('no model here')", workers="1")
    assert done.returncode == 1 and "the service exited with status 1: no model" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", ["tune", "sweep"])
def test_a_server_without_a_load_gets_the_command_that_would_work(command, port):
    done = cli(command, "--", sys.executable, "-m", "http.server", "-b", "127.0.0.1", port)
    assert done.returncode == 2
    assert f"--ready {port} --load" in done.stderr and "-m http.server" in done.stderr


def test_a_port_that_is_taken_is_refused(port):
    with socket.create_server(("127.0.0.1", port)):
        done = cli("tune", "--ready", port, "--load", "true", "--", "sleep", "100")
    assert done.returncode == 2 and "already answers" in done.stderr


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--ready", "80"], "needs --load"),
        (["--load", "true", "--ready", "99999"], "must be a port"),
        (["--load", "no-such-generator -z 5s"], "was not found"),
        (["--load", "echo 'open"], "not a shell command"),
        (["--require", "p99"], "then a number"),
        (["--require", "p99 ( < 3"], "not a regular expression"),
        (["--load", "true", "--objective", "tail"], "read it with --metric"),
    ],
)
def test_bad_flags_are_refused(flags, words):
    refused(cli("tune", *flags, "--", "true"), words)


def test_a_printed_time_keeps_its_meaning_when_its_unit_changes():
    readout, units = Readout.parse(None, False, r"99%\s+([\d.]+) < 900"), {}
    assert not readout.violation(readout.read("  99%  850.00ms", units, is_load=True))
    assert "1200 ms" in readout.violation(readout.read("  99%    1.20s", units, is_load=True))
    with pytest.raises(UnreadableOutput):
        readout.read("unable to connect", units, is_load=True)


@pytest.mark.parametrize("line", ["  99% in 0.25 secs", "     99%  0.25s", "p(99)=0.25s"])
def test_the_usual_load_generators_tail_is_found_unasked(line):
    assert Readout().read(line, {}, is_load=True)["p99"].value == 0.25


def test_a_limit_holds_for_a_plain_command_too():
    program = "import sys; n = int(sys.argv[1]); print('rate', n, 'accuracy', 1 / n)"
    result = tb.tune(
        [sys.executable, "-c", program, "{n}"],
        params={"n": [1, 2, 4]},
        metric=r"rate (\d+)",
        higher_is_better=True,
        require=r"accuracy (\S+) > 0.4",
        **dict.fromkeys(["heap", "huge_pages", "allocator", "affinity"], "stock"),
    )
    assert result.to_dict()["tuning"]["params"] == {"n": 2}
