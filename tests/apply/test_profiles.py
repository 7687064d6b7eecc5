"""Applying profiles: ``exec`` and ``use``."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path

import pytest
from conftest import COMMAND, TESTS, cli, python, refused, script
from thread_counts import STOCK, counts

import threadbench as tb
from threadbench._apply import matching
from threadbench._launch import placeholders
from threadbench._machine.budget import cpu_budget
from threadbench._records import profile as profiles
from threadbench._runtimes import pool


def write(text):
    Path("threadbench.toml").write_text(f"format = 1\n{text}")


@pytest.mark.parametrize("path", sorted(TESTS.glob("samples/*.toml")), ids=lambda path: path.name)
def test_every_released_format_opens_whole(path):
    profiles.write("copy.toml", profiles.read(path))
    assert tomllib.loads(Path("copy.toml").read_text()) == tomllib.loads(path.read_text())


def test_exec_applies_every_kind_of_knob_and_keeps_the_users_sitecustomize():
    write(
        "[settings]\nintra_op = 1\ninter_op = 1\n"
        'heap = "keep"\naffinity = "compact"\nmicro_batch = 4'
    )
    Path("site").mkdir()
    script("print('own hook')", "site/sitecustomize.py")
    program = script("""
        import json, os, warnings, torch, threadbench as tb
        torch.set_num_interop_threads(1)  # the program's own call must not raise
        with warnings.catch_warnings(record=True) as caught, tb.use():
            pass
        print(json.dumps([torch.get_num_threads(), torch.get_num_interop_threads(),
                          len(os.sched_getaffinity(0)), [str(each.message) for each in caught]]))
    """)
    done = cli("exec", "--", sys.executable, program, env={"PYTHONPATH": "site"})
    assert done.stdout.splitlines()[:2] == ["own hook"] * 2, done.stderr
    *found, caught = json.loads(done.stdout.splitlines()[-1])
    assert found == [1, 1, 1]
    assert "micro_batch=4 was not applied" in done.stderr and not any(
        "heap" in each for each in caught
    )


def test_exec_passes_on_streams_status_and_signals():
    write("")
    done = cli("exec", "--", "sh", "-c", "cat; echo $0 >&2; exit 9", "--profile", input="given")
    assert (done.returncode, done.stdout, done.stderr) == (9, "given", "--profile\n")
    assert cli("exec", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_a_profile_from_a_larger_machine_warns_and_never_oversubscribes():
    write(
        '[settings]\nblas = 4000\naffinity = [5000]\n[machine]\nmodel = "Huge"\ncpu_budget = 4000'
    )
    budget = cpu_budget().count
    done = cli("exec", "--", "sh", "-c", "echo $OPENBLAS_NUM_THREADS")
    assert done.stdout == f"{budget}\n" and "another machine" in done.stderr
    with pytest.warns(RuntimeWarning) as caught, tb.use("threadbench.toml"):
        assert counts()[1] == min(64, budget)
    assert "another machine" in str(caught[0].message)


def test_use_is_a_scope_that_names_what_it_cannot_apply():
    pool._warned.clear()
    write('[settings]\nblas = 1\nwait = "sleep"\nmicro_batch = 4\n[params]\nloaders = 3')
    with pytest.warns(RuntimeWarning) as caught, tb.use() as profile:
        assert counts() == (STOCK[0], 1) and profile.params == {"loaders": 3}
    assert "export OMP_WAIT_POLICY=PASSIVE" in str(caught[0].message)
    assert "tb.Settings(micro_batch=4)" in str(caught[1].message)
    with warnings.catch_warnings(action="error"):
        assert tb.use(tb.Settings(intra_op=3))(counts)() == (3, STOCK[1])
    assert counts() == STOCK


def test_a_bom_crlf_and_quoted_numbers_change_nothing():
    clean = "format = 1\n[settings]\nblas = 1\n[machine]\ncpus = 2\n[evidence]\nspeedup = 2.5\n"
    Path("clean.toml").write_text(clean)
    quoted = re.sub(r"= (\S+)", r'= "\1"', clean)
    Path("odd.toml").write_text(quoted, encoding="utf-8-sig", newline="\r\n")
    assert profiles.read("odd.toml") == profiles.read("clean.toml")


def test_a_profiles_text_is_never_run():
    write('[params]\nname = "$(touch ran); `touch ran`"')
    assert cli("exec", "--", "echo", "{name}").stdout == "$(touch ran); `touch ran`\n"
    assert not Path("ran").exists()
    assert python("import threadbench as tb; print(tb.use().settings)") == "Settings()\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("format = 1\n[settings]\nblass = 1", "'blass': did you mean blas?"),
        ("format = 1\n[settings]\nblas = 0", "blas 0 is not allowed"),
        ("format = 1\n[settings]\nallocator = '/tmp/evil.so'", "jemalloc, tcmalloc"),
        ("format = 1\n[setings]", "did you mean settings?"),
        ("format = 1\n[machine]\ncpus = 'two'", "machine.cpus"),
        ("format = 1\n[env]\nLD_PRELOAD = 'x'", "unknown section 'env'"),
        ("format = 2\n[future]", "upgrade threadbench"),
        ("[settings]\nblas = 1", "format = 1"),
        ("format = 1\nblas = ", "not valid TOML"),
        ('format = 1\n[params]\nname = "a\\u0000"', "NUL"),
        pytest.param("format = 1\n" + "a." * 12_000 + "a = 1", "limit is 32", id="dotted key"),
        pytest.param("format = 1\n[" + "'a' . " * 9000 + "a]", "limit is 32", id="dotted table"),
        ("format = 1\nx = " + "[" * 5000, "not valid TOML"),
    ],
)
def test_a_bad_profile_is_refused_before_the_command_runs(text, words):
    Path("p.toml").write_text(text)
    refused(cli("exec", "--profile", "p.toml", "--", "touch", "ran"), "p.toml", words)
    assert not Path("ran").exists()


def test_exec_without_a_profile_or_a_command():
    refused(cli("exec", "--", "true"), "run threadbench tune")
    write("")
    refused(cli("exec", "true"), "after --")
    refused(cli("exec", "--", "no-such-program"), "cannot run")


def tuned_for(target, more=""):
    write(f"[settings]\nblas = 1\n{more}\n[evidence]\ntarget = {json.dumps(target)}")
    return profiles.read("threadbench.toml")


@pytest.mark.parametrize(
    ("target", "command", "is_same"),
    [
        ("python train.py --epochs 1", "python3 -u ./train.py --epochs 90", True),
        ("python train.py", "env A=1 torchrun --nproc-per-node 2 train.py", True),
        ("python train.py", "python -m torch.distributed.run train.py", True),
        ("python train.py", "sh -c 'cd . && python train.py > log'", True),
        ("python /moved/away/train.py", "python train.py", True),
        ("python -m pkg.train --token '***'", "uv run python -m pkg.train --token abcdefg", True),
        ("env A=1 sleep 1", "nice sleep 2", True),
        ("bench.py:solve", "python other.py", True),
        ("vgg19", "python other.py", True),
        ("python train.py", "python other.py --like train.py", False),
        ("python train.py", "python sub/train.py", False),
        ("python train.py", "python", False),
        ("python -m pkg.train", "python -m pkg.serve", False),
        ("python -c 'import a'", "python -c 'import b'", False),
        ("env A=1 sleep 1", "env A=1 true", False),
        ("./gone", "python train.py", False),
    ],
)
def test_a_profile_is_for_one_program_with_any_arguments(target, command, is_same):
    script("", "train.py")
    assert matching.is_for(tuned_for(target), shlex.split(command)) == is_same


def test_exec_says_what_it_applied_and_leaves_another_programs_profile_alone():
    show = ["--", "sh", "-c", "echo $OPENBLAS_NUM_THREADS"]
    tuned_for("python other.py")
    done = cli("exec", *show)
    assert done.stdout == "\n" and "tuned for 'python other.py'" in done.stderr
    done = cli("exec", "--profile", "threadbench.toml", *show)
    assert (done.stdout, done.stderr) == ("1\n", "threadbench: applying threadbench.toml: blas=1\n")


def test_only_the_tuned_commands_placeholders_are_filled():
    profile = tuned_for("run --workers '{n}'", '[params]\nn = 4\nHOME = "x"\nprint = "y"')
    kept = ["${n}", "${HOME}", "{print}", "{{n}}", "print(f'{n}', rf\"a {n}\")"]
    assert matching.filled(profile, ["--w={n}", *kept])[0] == ["--w=4", *kept]
    assert placeholders.names(["sh", "-c", "echo ${HOME} {n}; python -c \"f'{x}'\""]) == ["n"]


def test_a_profiles_text_is_not_put_into_code():
    write('[params]\nname = "; touch ran"')
    done = cli("exec", "--", "sh", "-c", "echo {name}")
    assert "was not filled" in done.stderr and not Path("ran").exists()


@pytest.mark.parametrize("path", [":lib", "lib:", "", "lib"])
def test_pythonpath_keeps_its_meaning(path):
    show = [sys.executable, script("import sys; print(sys.path)")]
    stock = subprocess.check_output(show, env=os.environ | {"PYTHONPATH": path}, text=True)
    assert cli("exec", "--threads", "1", "--", *show, env={"PYTHONPATH": path}).stdout == stock


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('PYTHONPATH=src "$@"', "inter_op=1 did not reach Python, as the command replaces"),
        ('OPENBLAS_NUM_THREADS=7 "$@"', "blas=1 did not reach Python"),
        ('"$1" -sE "$2"', "as -E keeps it"),
    ],
)
def test_exec_says_when_a_wrapper_cuts_a_knob_off(line, words):
    write("[settings]\ninter_op = 1\nblas = 1")
    program = [sys.executable, script("input()")]
    command = [*COMMAND, "exec", "--", "sh", script(line, "run.sh"), *program]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        assert "applying" in process.stderr.readline() and words in process.stderr.readline()
        process.communicate("\n")
    harmless = ["sh", "-c", 'PYTHONPATH=src:$PYTHONPATH "$@"', "-", *program]
    assert "did not reach" not in cli("exec", "--", *harmless, input="\n").stderr
