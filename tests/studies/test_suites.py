"""Suite files, and ``run``."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import COMMAND, TESTS, TOYS, cli, gate, refused, script, wait_for

import threadbench as tb
from threadbench._builtin.registry import BUILT_IN
from threadbench._builtin.suites import SUITES, read_suite
from threadbench._studies.benchmarks import checked_benchmarks
from threadbench._workloads.signature import signature_of

SAMPLE = TESTS / "samples/suite-format-1.yaml"
TOY_SUITE = f"""\
repeats: 2
benchmarks:
  - name: naps
    target: {TOYS}:nap
    params:
      n: 1..2
  - name: blas
    target: {TOYS}:likes_one_blas_thread
    settings:
      blas: [2, 1]
  - name: a command
    target: [sleep, "{{seconds}}"]
    params: {{seconds: 0.01}}
    repeats: 1
"""


@pytest.mark.slow
def test_a_suite_runs():
    done = cli("run", script(TOY_SUITE, "s.yaml"), "--json")
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)["rows"]
    assert [(r["workload"], r["params"], r["label"], len(r["samples"])) for r in rows] == [
        ("naps", {"n": 1}, "stock", 2),
        ("naps", {"n": 2}, "stock", 2),
        ("blas", {}, "blas=2", 2),
        ("blas", {}, "blas=1", 2),
        ("a command", {"seconds": 0.01}, "stock", 1),
    ]
    assert rows[3]["speedup"]["ratio"] > 1.5 and tb.load("s-run.json").plot().axes


@pytest.mark.slow
def test_a_killed_run_resumes_with_no_row_missing_or_doubled():
    script(f"- {{name: a, target: '{TOYS}:logs_calls', params: {{n: '1..12:1'}}}}", "s.yaml")
    is_at_gate = gate("s-run.json", rows=1)
    with subprocess.Popen([*COMMAND, "run", "s.yaml"], stderr=subprocess.DEVNULL) as process:
        wait_for(is_at_gate)
        process.send_signal(signal.SIGKILL)
    Path("gate").unlink()
    before = tb.load("s-run.json")
    assert not before.complete
    refused(cli("run", "s.yaml", "--resume", "--set", "repeats=1"), "another request")
    assert cli("run", "s.yaml", "--resume").returncode == 0
    after = tb.load("s-run.json")
    assert [row["params"]["n"] for row in after.rows] == list(range(1, 13))
    assert after.complete and after.rows[: len(before.rows)] == before.rows


def test_overrides_filters_and_the_printed_suite():
    script(TOY_SUITE, "s.yaml")
    options = ("--set", "naps.params.n=[5, 6]", "--set", "settings.heap=keep", "--filter", "nap*")
    done = cli("run", "s.yaml", *options, "--set", "naps.repeats=4", "--print-config")
    (only,) = read_suite(script(done.stdout, "printed.yaml")).benchmarks
    assert (only.params, only.settings, only.repeats) == ({"n": ["5", "6"]}, {"heap": "keep"}, 4)
    refused(cli("run", "s.yaml", "--set", "nap.repeats=1"), "did you mean naps?")
    refused(cli("run", "s.yaml", "--filter", "blass"), "did you mean blas?")


def test_the_released_format_opens_with_a_bom_crlf_or_quoted_numbers():
    clean = read_suite(SAMPLE).as_data()
    assert clean["benchmarks"][0]["params"] == {"m": "256..1024", "alpha": 0.5}
    text = SAMPLE.read_text()
    for plain in ("format: 1", "repeats: 2", "alpha: 0.5"):
        assert plain in text
        text = text.replace(plain, plain.replace(": ", ': "') + '"')
    Path("odd.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_suite("odd.yaml").as_data() == clean


@pytest.mark.parametrize("name", SUITES)
def test_the_built_in_suites_are_valid_and_cover_their_kind(name):
    entries = checked_benchmarks(read_suite(name))
    for entry in entries:
        entry.axes.typed(signature_of(entry.target.load()))
    kind = {each for each, home in BUILT_IN.items() if f".{name}." in home}
    assert kind - {entry.target.name for entry in entries} <= {"gpt2_autocomplete"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
FIRST = f"benchmarks:\n- name: first\n  target: [touch, ran]\n- name: b\n  target: {TOYS}:nap\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (FIRST + "  parms: {}", "line 6: unknown key 'parms': did you mean params?"),
        (FIRST + "- name: b\n  target: gemm", "line 6: the name 'b' is taken on line 4"),
        (FIRST + "  name: c", "line 6: the key 'name' is given twice"),
        (FIRST + "  params:\n    nn: 1", "line 7: unknown parameter or knob 'nn': did you mean n?"),
        (FIRST + "  params:\n    n: [1, x]", "line 7: n 'x' is not allowed"),
        (FIRST + "  settings: {blass: 1}", "line 6: unknown knob 'blass'"),
        (FIRST + "  settings: {blas: 0}", "line 6: blas 0 is not allowed"),
        (FIRST + "  phase: forward", "line 6: unknown phase 'forward'"),
        (FIRST + "  repeats: many", "line 6: repeats 'many'"),
        (FIRST + "- {name: c, target: softmax, params: {dtype: [float32, flaot64]}}", "float64?"),
        (FIRST + "- {name: c, target: vgg91}", "line 6: unknown workload"),
        (FIRST + "slurm: {partiton: a}", "line 6: unknown Slurm key"),
        ("benchmarks: !!python/object/apply:os.system ['touch ran']", "is not allowed"),
        ("format: 2\nfuture: 1", "upgrade threadbench"),
        ("a: [1", "not valid YAML"),
        ("", "needs benchmarks"),
        ("&a [*a]", "no anchor"),
        ("[" * 40 + "]" * 40, "nested too deeply"),
        ("[" * 100_000, "line 1"),
        (BOMB, "aliases expanded"),
        ("#" * (1 << 21), "too large"),
    ],
    ids=lambda value: value[-30:],
)
def test_the_whole_file_is_checked_before_anything_runs(text, words):
    Path("s.yaml").write_text(text)
    refused(cli("run", "s.yaml"), "s.yaml", words)
    assert os.listdir() == ["s.yaml"]


def test_a_suite_of_the_second_release_opens():
    suite = read_suite(TESTS / "samples/suite-e1c04a4.yaml").as_data()
    assert [each["name"] for each in suite["benchmarks"]] == ["products", "start-up"]
