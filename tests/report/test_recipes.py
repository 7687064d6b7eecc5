"""Each recipe that ``tune`` prints is followed, and the program reads every setting back."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import TESTS, needs_kernels, script

import threadbench as tb

PROGRAM = """
    import json, sys, numpy, torch
    import threadbench as tb
    from threadbench._settings.catalogue import read_back_also

    def main():
        torch.nn.Conv2d(16, 16, 3)(torch.ones(2, 16, 12, 12))
        said = tb.current() + [vars(each) for each in read_back_also(["heap"])]
        print(json.dumps([{each["knob"]: each["value"] for each in said}, sys.argv[1:]]))

    if __name__ == "__main__":
        main()
"""
ARGUMENT = "50% of \"$HOME\" and 'more'"
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def printed_recipes(settings):
    """The recipes of a stored tune that is given these settings and our program."""
    saved = json.loads((TESTS / "samples/tune-format-1.json").read_text())
    target = shlex.join(["python", script(PROGRAM, "job.py"), ARGUMENT, "{n}"])
    saved["request"] |= {"target": target, "command": True}
    saved["environments"]["e1"]["runtimes"] = [
        {"library": name, "knob": knob, "threads": 2}
        for name, knob in (("torch", "intra_op"), ("openblas (numpy)", "blas"))
    ]
    saved["tuning"] |= {
        "settings": settings,
        "params": {"n": 3},
        "gains": [{"knob": name} for name in settings],
        "profile": "my profile.toml",
        "folder": os.getcwd(),
        "program_folders": [str(Path(sys.executable).parent)],
    }
    result = tb.load(script(json.dumps(saved), "result.json"))
    result.save_profile("my profile.toml")
    recipes = {}
    for line in str(result).partition("one of these:\n")[2].partition("\n\n")[0].splitlines():
        recipes.setdefault(line[:13].strip() or list(recipes)[-1], []).append(line[14:])
    return recipes


def output(argv, variables=(), **options):
    environ = os.environ | {"PATH": PATH} | dict(variables)
    return subprocess.check_output(argv, env=environ, **options)


def in_shell(lines):
    return output(["sh", script("\n".join(lines), "recipe.sh")])


def in_python(lines):
    first = lines[0].partition("in the shell: ")[2]
    script("\n".join(["from job import main", *lines]), "recipe.py")
    return in_shell([first, f"python recipe.py {shlex.quote(ARGUMENT)} 3"])


def as_dockerfile(lines):
    """The image is this machine, with the copied file in a folder that stands for /etc."""
    variables, copied = {}, {}
    for instruction, _, rest in (line.partition(" ") for line in lines):
        if instruction == "ENV":
            variables |= dict(each.split("=", 1) for each in shlex.split(rest))
        elif instruction == "COPY":
            source, destination = json.loads(rest)
            copied[destination] = shutil.move(source, "in-image.toml")
    return output([copied.get(word, word) for word in json.loads(rest)], variables)


def as_unit(lines):
    unit = dict(line.replace("%%", "%").split("=", 1) for line in lines[1:])
    variables = dict(each.split("=", 1) for each in shlex.split(unit["Environment"]))
    argv = shlex.split(unit["ExecStart"].replace("$$", "$"))
    return subprocess.check_output(argv, env=variables, cwd=unit["WorkingDirectory"])


FOLLOW = {
    "shell": in_shell,
    "Python": in_python,
    "Dockerfile": as_dockerfile,
    "systemd": as_unit,
    "sbatch": in_shell,
}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", FOLLOW)
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"blas": 1, "heap": "keep", "conv": "winograd"}, marks=needs_kernels()),
        {"blas": 1, "heap": "return"},
    ],
    ids=["with our code", "by variables"],
)
def test_a_recipe_applies_every_knob(recipe, settings):
    lines = printed_recipes(settings)[recipe]
    read_back, arguments = json.loads(FOLLOW[recipe](lines))
    assert settings.items() <= read_back.items() and arguments == [ARGUMENT, "3"]
    assert recipe == "Python" or ("threadbench" in lines[-1]) == ("conv" in settings)
