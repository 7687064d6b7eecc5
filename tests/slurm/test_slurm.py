"""``--on slurm``, against the real Slurm that .ci/slurm starts."""

import json
import os
import shlex
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import optuna
import pytest
from conftest import COMMAND, TESTS, TOYS, cli, gate, refused, script, toy, wait_for

import threadbench as tb
from threadbench._records import result_file
from threadbench._records.cluster import Cluster
from threadbench._records.schema import Document
from threadbench._report import formats
from threadbench._report.page import Screen
from threadbench._slurm import merging, submitter

pytestmark = pytest.mark.xdist_group("slurm")  # its two nodes serve one test at a time
ON = ("--on", "slurm", "--slurm", "jobs=2")


@pytest.fixture
def slurm(monkeypatch):
    """Only the test cluster is ever used, never one that this machine may belong to."""
    if not (conf := os.environ.get("THREADBENCH_TEST_SLURM")):
        pytest.skip("needs the Slurm that .ci/slurm starts, named by THREADBENCH_TEST_SLURM")
    pytest.importorskip("submitit")
    monkeypatch.setenv("SLURM_CONF", conf)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    yield
    subprocess.run(["scancel", "--me"], check=True)
    wait_for(lambda: not queue())


def queue():
    return subprocess.check_output(["squeue", "-h", "-r", "-o", "%i"], text=True).split()


def hosts(name):
    result = tb.load(name).to_dict()
    return [result["environments"][row["environment"]]["host"] for row in result["rows"]]


@pytest.mark.slow
def test_a_cancelled_job_loses_only_its_unfinished_rows(slurm):
    script(f"- {{name: a, target: '{TOYS}:logs_calls', params: {{n: '1..24:1'}}}}", "s.yaml")
    part = Path("s-run.slurm/part-1-0000.json")
    is_at_gate = gate(part, rows=1)
    with subprocess.Popen(
        [*COMMAND, "run", "s.yaml", *ON], stdout=subprocess.PIPE, text=True
    ) as process:
        wait_for(is_at_gate)
        process.send_signal(signal.SIGINT)
        first, second = json.loads(Path("s-run.slurm/jobs.json").read_text())
        subprocess.run(["scancel", second], check=True)
        assert f"scancel {first} {second}" in process.communicate()[0] and process.returncode == 130
    wait_for(lambda: second not in queue())
    Path("gate").unlink()
    kept = tb.load(part).rows
    assert 0 < len(kept) < 12
    refused(cli("run", "s.yaml", "--resume"), "add --on slurm")
    done = cli("run", "s.yaml", *ON, "--resume")
    assert done.returncode == 0, done.stdout + done.stderr
    result = tb.load("s-run.json")
    assert result.complete and [row["params"]["n"] for row in result.rows] == list(range(1, 25))
    assert all(row["status"] == "ok" for row in result.rows) and set(hosts("s-run.json")) == {
        "n1",
        "n2",
    }
    assert [row["samples"] for row in result.rows[1::2][: len(kept)]] == [
        r["samples"] for r in kept
    ]
    assert json.loads(Path("s-run.slurm/jobs.json").read_text())[0] == first  # not submitted again


@pytest.mark.slow
def test_a_job_that_is_requeued_and_then_out_of_time_keeps_its_rows(slurm):
    script(f"- {{name: a, target: '{TOYS}:logs_calls', params: {{n: '1..18:1'}}}}", "s.yaml")
    words = ["run", "s.yaml", "--on", "slurm", "--slurm", "jobs=1"]
    first, second = (Path(f"s-run.slurm/part-0-000{attempt}.json") for attempt in (0, 1))
    is_at_gate = gate(first, rows=1)
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, text=True) as process:
        wait_for(is_at_gate)
        (job,) = queue()
        subprocess.run(["scontrol", "requeue", job], check=True)  # as pre-emption does

        def restarted():  # left alone, a requeued job waits for two minutes
            subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"])
            time.sleep(1)
            return second.exists()

        wait_for(restarted)
        subprocess.run(["scancel", "--signal=USR2", job], check=True)  # as its time limit does
        assert "ran out of time" in process.communicate()[0] and process.returncode == 1
    Path("gate").unlink()
    assert cli(*words, "--resume").returncode == 0
    rows, kept = tb.load("s-run.json").rows, tb.load(first).rows
    assert [row["params"]["n"] for row in rows] == list(range(1, 19))
    assert [row["samples"] for row in rows[: len(kept)]] == [row["samples"] for row in kept]


@pytest.mark.slow
def test_a_grid_is_shared_out_with_its_baseline_in_each_job(slurm):
    done = cli("sweep", toy("likes_workers"), "--workers", "1..7:1", *ON)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = {row["id"]: row for row in tb.load("likes_workers-sweep.json").rows}
    assert sorted(row["settings"]["workers"] for row in rows.values()) == [1, 1, 2, 3, 4, 5, 6, 7]
    for row in rows.values():
        assert (
            not row["speedup"]
            or rows[row["speedup"]["baseline"]]["environment"] == row["environment"]
        )


@pytest.mark.slow
def test_both_sides_of_a_comparison_share_a_node(slurm):
    sides = (toy("waits"), "--a", "ms=8", "--b", "ms=5", "--set", "tag=x,y", "--threshold", "20%")
    done = cli("compare", *sides, *ON, "--slurm", "wait=off", "--out", "c.json")
    assert done.returncode == 0 and "scancel" in done.stdout and not tb.load("c.json").complete
    assert "2 faster" in cli("compare", *sides, *ON, "--out", "c.json", "--resume").stdout
    first, second, third, fourth = hosts("c.json")
    assert first == second and third == fourth


@pytest.mark.slow
def test_two_jobs_share_one_study_and_a_third_confirms(slurm):
    done = cli("tune", toy("plain"), "--set", "n=12,1..8:1", "--trials", "4", *ON)
    assert done.returncode == 0 and "confirmed on" in done.stdout, done.stdout + done.stderr
    (journal,) = Path("plain-tune.slurm").glob("*.optuna")
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(journal))
    )
    tried = [
        t.params for t in optuna.load_study(study_name=None, storage=storage).trials if t.user_attrs
    ]
    assert len(tried) == len({repr(each) for each in tried}) == 4
    own = [
        len(tb.load(path).to_dict()["trials"])
        for path in sorted(journal.parent.glob("part-*.json"))
    ]
    assert own == [2, 2, 0] and tb.use().params["n"] < 12


@pytest.mark.slow
def test_ranks_on_two_nodes_through_srun(slurm):
    options = ("--nodes", "2", "--ranks", "1", "--no-tune", "--on", "slurm")
    suite = {"name": "a", "target": toy("rank_checks"), "phase": "step", "repeats": 1}
    script(json.dumps([suite | {"settings": {"nodes": [1, 2], "ranks": 1}}]), "s.yaml")
    assert "--nodes=2" in cli("sweep", toy("rank_checks"), *options, "--dry-run").stdout
    done = cli("run", "s.yaml", "--on", "slurm")
    assert done.returncode == 0 and "nodes  ranks" in done.stdout, done.stdout + done.stderr
    assert {"library": "slurm", "knob": "hosts", "value": ["n1", "n2"]} in tb.load(
        "s-run.json"
    ).rows[1]["observed"]
    assert Path("gradient-2-0").read_text() == Path("gradient-2-1").read_text() == "1.5"


@pytest.mark.slow
def test_a_job_that_starts_its_own_steps_is_warned_of_its_time_limit(slurm):
    words = ["sweep", toy("rank_checks"), "--nodes", "2", "--ranks", "1", "--on", "slurm"]
    assert "#SBATCH --signal=B:USR2@" in cli(*words, "--dry-run").stdout
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, text=True) as process:
        wait_for(Path("rank_checks-sweep.slurm/part-0-0000.json").exists)
        subprocess.run(["scancel", "--batch", "--signal=USR2", *queue()], check=True)
        assert "ran out of time" in process.communicate()[0]


def test_a_dry_run_quotes_and_a_wrong_partition_is_refused_at_once(slurm):
    nasty = "a b'; $(touch ran)"
    done = cli(
        "sweep", toy("nap"), "--set", "n=1..8", *ON, "--slurm", f"account={nasty}", "--dry-run"
    )
    for line in (f"--account={shlex.quote(nasty)}", "--array=0-1", "--exclusive"):
        assert f"#SBATCH {line}" in done.stdout
    refused(cli("sweep", toy("nap"), *ON, "--slurm", "partition=mian"), "invalid partition", "mian")
    refused(cli("sweep", toy("nap"), *ON, "--set", "m=1"), "unknown parameter")
    assert not os.listdir() and not queue()


def test_without_slurm_the_error_says_so():
    pytest.importorskip("submitit")
    refused(cli("sweep", toy("nap"), *ON, env={"PATH": ""}), "no Slurm here")


def test_slurm_options():
    assert [Cluster.parse({"time": t}).time for t in ("90", "2h", "1-00:30:01")] == [90, 120, 1471]
    assert [Cluster.parse({"memory": m}).memory for m in ("500", "2G", "1GB")] == [500, 2048, 954]
    refused(
        cli("run", "quick", "--on", "slurm", "--slurm", "account=a\n#SBATCH -x"), "one short line"
    )
    refused(cli("run", "quick", "--slurm", "time=1h"), "--on slurm")


def test_unlike_hardware_is_never_pooled():
    sample = json.loads((TESTS / "samples/sweep-format-1.json").read_text())
    parts = [result_file.read(TESTS / "samples/sweep-format-1.json")]
    sample["environments"]["e1"]["machine"]["model"] = "Other"
    parts.append(result_file.read(script(json.dumps(sample), "other.json")))
    merged = Document(kind="sweep", created="", request=sample["request"])
    merged = merging.merged(merged, parts)
    assert len({row.id for row in merged.rows}) == 2 * len(sample["rows"])
    lines = formats.on_screen(merged, Screen()).splitlines()
    assert [line[:8] for line in lines if line.startswith("On ")] == ["On AMD E", "On Other"]
    assert sum(line.startswith("vgg19: tuned is") for line in lines) == 2


@pytest.mark.slow
def test_a_jobs_secrets_reach_it_and_no_file(slurm):
    command = ["sh", "-c", 'test "$0 $2" = "$(cat wanted)"', "{token}", "--api-key", "MADEUP_key"]
    Path("wanted").write_text("MADEUP_token MADEUP_key")
    done = cli("sweep", "--no-tune", "--set", "token=MADEUP_token", *ON, "--", *command)
    assert done.returncode == 0 and "1 row measured" in done.stdout, done.stdout + done.stderr
    files = [path for path in Path().rglob("*") if path.is_file() and path.name != "wanted"]
    assert [path for path in files if b"MADEUP" in path.read_bytes()] == []


def test_the_users_defaults_reach_sbatch_and_hide_no_job(slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_ACCOUNT", "physics")
    (job,) = submitter.Submitter(Cluster.parse({}), 1, 0).submit(
        Path.cwd(), [partial(time.sleep, 50)]
    )
    assert "Account=physics" in subprocess.check_output(["scontrol", "show", "job", job], text=True)
    with monkeypatch.context() as patch:
        patch.setenv("SQUEUE_NAMES", "another")
        assert job in submitter.queued()
