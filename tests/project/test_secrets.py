"""A secret on the command line reaches the program, and nothing that is stored or printed."""

import sys
from pathlib import Path

import pytest
from conftest import cli, script

from threadbench._secrets import masked


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", "MADEUP"],
        ["--wandb-key", "MADEUP"],
        ["--password=MADEUP and MADEUP"],
        ["--hfToken", "MADEUP"],
        ["OPENAI_KEY=MADEUP"],
        ["DB_PASS=MADEUP"],
        ["--set", "token=MADEUP"],
        ["--set=logger.api_key=MADEUP"],
        ['{"api_key": "MADEUP", "n": 1}'],
        ['run --config "{\\"clientSecret\\": \\"MADEUP\\"}"'],
        ["{'password': 'a MADEUP'}"],
        ["https://me:MADEUP@host/x"],
        ["https://host/x?sig=MADEUP&n=1"],
        ["train --token 'MADEUP MADEUP'"],
        ["-H", "Authorization: Bearer MADEUP"],
        ["hf_" + "MADEUP" * 4],
    ],
)
def test_the_usual_forms_are_masked(words, monkeypatch):
    monkeypatch.setattr("threadbench._secrets._known", set())
    assert "MADEUP" not in " ".join(masked(words)) and "***" in " ".join(masked(words))


def test_ordinary_arguments_are_not():
    plain = ["--max-tokens", "5", "--tokenizer", "gpt2", "--author=me", "--sort-key", "name"]
    plain += ["--keyframes", "9", "--api-key", "{key}", "--passes=2", "--token=$TOKEN", "train.py"]
    assert masked(plain) == plain


def everything(done):
    stored = (path for path in Path().rglob("*") if path.is_file() and path.suffix != ".py")
    return done.stdout + done.stderr + "".join(path.read_text(errors="replace") for path in stored)


@pytest.mark.parametrize("padding", [0, 290])
def test_an_error_that_repeats_a_secret(padding):
    program = script(
        f"import os, sys; sys.exit('x' * {padding} + sys.argv[2] + os.environ['A_KEY'])"
    )
    command = [sys.executable, program, "--api-key", "MADEUP_argument"]
    done = cli("tune", "--", *command, env={"A_KEY": "MADEUP_variable"})
    assert "exited with status 1" in done.stdout and "MADE" not in everything(done)


PROGRAM = """
    import sys

    def work(token="", n=1):
        if n > 1 or token != "made".upper() + "UP_1234":
            raise ValueError(f"refused {token}")

    if __name__ == "__main__":
        work(sys.argv[2], int(sys.argv[3]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["sweep", "--no-tune", "--set", "token=MADEUP_1234", "--set", "n=1,2", "script.py:work"],
        [
            "tune",
            "--heap",
            "stock",
            "--allocator",
            "stock",
            "--set",
            "k=MADEUP_1234",
            "--set",
            "n=1,2",
            "--",
        ],
        ["compare", "--a", "token=MADEUP_1234", "--b", "token=MADEUP_1234,n=2", "script.py:work"],
        ["run", "suite.py", "--set", "w.params.token=MADEUP_1234"],
    ],
    ids=lambda words: words[0],
)
def test_a_secret_parameter_reaches_only_the_program(words):
    command = [sys.executable, script(PROGRAM), "--api-key", "{k}", "{n}"]
    script("[{name: w, target: 'script.py:work', params: {n: [1, 2]}}]", "suite.py")
    done = cli(*words, *(command if words[-1] == "--" else ()), env={"XDG_CACHE_HOME": "cache"})
    found = everything(done)
    assert "MADEUP" not in found and "refused ***" in found, found
    assert words[0] == "compare" or '"status":"ok"' in found
