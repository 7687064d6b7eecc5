"""Instances and ranks on one machine."""

import json
import math
from pathlib import Path

import psutil
import pytest
from conftest import cli, gone, needs_cpus, refused, script, toy
from msgspec.structs import asdict

import threadbench as tb
from threadbench._stats import sequential


@pytest.mark.slow
@needs_cpus(2)
def test_instances_are_pinned_apart_and_run_at_once():
    result = tb.sweep(toy("logs_overlap"), instances="1..2", progress=False)
    one, two = result.rows
    assert 1.5 < two["metrics"]["throughput"]["speedup"]["ratio"] < 2.6  # sleepers do not compete
    assert "instances=2 gives" in str(result) and "latency" in str(result) and result.plot().axes
    assert {"library": "process", "knob": "instances", "value": 2} in two["observed"]
    calls = [
        line.split(" ", 1)
        for path in Path().glob("*.calls")
        for line in path.read_text().splitlines()
    ]
    halves = sorted({cpus for _, cpus in calls}, key=lambda cpus: cpus.count(","))[:2]
    assert not set(json.loads(halves[0])) & set(json.loads(halves[1]))
    first, second = ([float(at) for at, cpus in calls if cpus == half] for half in halves)
    assert sum(any(abs(a - b) < 0.02 for b in second) for a in first) > len(first) / 2
    assert one["speedup"] is None


@pytest.mark.slow
@needs_cpus(2)
def test_tuning_for_throughput_finds_the_instances():
    result = tb.tune(
        toy("waits"), objective="throughput", instances=[1, 2], trials=2, progress=False
    )
    assert result.settings == tb.Settings(instances=2)
    assert "better in throughput" in str(result) and "tb.share(2, index)" in str(result)


def ranks(listed, **params):
    suite = {"name": "a", "target": toy("rank_checks"), "params": params, "phase": "step"}
    script(json.dumps([suite | {"settings": {"ranks": listed}, "repeats": 1}]), "s.yaml")
    return cli("run", "s.yaml"), tb.load("s-run.json").rows


@pytest.mark.slow
def test_ranks_average_their_gradients_and_report_efficiency():
    done, (_, two) = ranks([1, 2])
    assert done.returncode == 0 and "efficiency" in done.stdout, done.stdout
    assert [Path(f"gradient-{name}").read_text() for name in ("1-0", "2-0", "2-1")] == [
        "1.0",
        "1.5",
        "1.5",
    ]
    rate = two["metrics"]["throughput"]
    assert rate["value"] == pytest.approx(2 * 4 / two["seconds"], rel=0.5)
    assert two["metrics"]["efficiency"]["value"] == pytest.approx(rate["speedup"]["ratio"] / 2)


@pytest.mark.slow
def test_a_rank_that_dies_fails_the_row_and_leaves_no_process():
    done, (row,) = ranks(2, dies=True)
    assert done.returncode == 1 and "rank 1: the worker was killed by SIGKILL" in row["reason"]
    started = [int(path.stem) for path in Path().glob("*.pid")]
    assert len(started) >= 2 and all(
        not psutil.pid_exists(n) or gone(psutil.Process(n)) for n in started
    )


@pytest.mark.slow
def test_the_rank_that_raised_is_blamed_and_not_those_that_lost_it():
    _, (row,) = ranks(2, raises=True)
    assert row["reason"].startswith("rank 1: OSError: the worker lost its disk")


@pytest.mark.slow
@needs_cpus(2)
def test_a_comparison_judges_throughput_as_it_does_time():
    result = tb.compare(toy("waits"), b={"instances": 2}, progress=False)
    first, second = result.rows
    assert "throughput" in str(result)
    rates = [row["metrics"]["throughput"] for row in (first, second)]
    logs = [math.log(b / a) for a, b in zip(*(rate["samples"] for rate in rates), strict=True)]
    (expected,) = sequential.judged([(first["id"], logs)], 0.05)
    assert rates[1]["speedup"] == pytest.approx(asdict(expected)) and expected.ratio > 1


@pytest.mark.slow
def test_what_cannot_be_scaled_is_refused():
    refused(cli("sweep", toy("nap"), "--ranks", "2", "--phase", "run"), "step of a tb.Model")
    refused(cli("tune", "--instances", "2", "--", "true"), "--objective throughput")
    refused(cli("sweep", "mlp", "--instances", "2", "--ranks", "2"), "one of the two")
    refused(cli("sweep", "mlp", "--nodes", "2"), "nodes needs ranks")
