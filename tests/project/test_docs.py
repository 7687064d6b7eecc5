import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from conftest import TESTS, cli, git, python, script

from threadbench._records import profile

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
PAGES = [TESTS.parent / "README.md", *sorted(TESTS.parent.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python")], ids=lambda page: page.name
)
def test_the_python_examples_run(page):
    assert python("\n".join(blocks(page, "python")) + "\nprint('ran')").endswith("ran\n")


def commands(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    lines = [line for line in text.splitlines() if line.startswith("threadbench ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


def readers_project():
    """The files that the examples name."""
    docs = TESTS.parent / "docs"
    for name in ("train.py", "solve.py", "old.py", "new.py"):
        script(f"{blocks(docs / 'sweeps.md', 'python')[0]}\nprint('loss 0.5 at 9 it/s')", name)
    script("import torch\nfor _ in range(60): torch.nn.Linear(2, 2)(torch.ones(2))", "torch_job.py")
    script("def old(n=1): ...\ndef new(n=1): ...\ndef solve(): ...", "bench.py")
    script(blocks(docs / "suites.md", "yaml")[0], "suite.yaml")
    script("format = 1\n[settings]\nblas = 1", "threadbench.toml")
    script("how to\n", "queries.txt")
    Path("results").mkdir()
    for name in ("before.json", "after.json", "suite-run.json", "results/first.json"):
        shutil.copy(TESTS / "samples/run-format-1.json", name)
    shutil.copy(TESTS / "samples/sweep-format-1.json", "vgg19-sweep.json")
    Path("node17").symlink_to("/")
    git("init", "-q", "-b", "main"), git("add", "*.py", "*.yaml"), git("commit", "-q", "-m", "a")


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda page: page.name)
def test_the_command_examples_run(page):
    """Those that measure get a second, in which all their arguments are checked."""
    readers_project()
    for words in commands(page):
        at = words.index("--") if "--" in words else len(words)
        if words[0] in ("sweep", "tune", "compare", "run"):
            words[at:at] = ["--dry-run"] if "--on" in words else ["--budget", "1s"]
        done = cli(*words, env={"PATH": PATH})
        if not re.search(r"needs the \w+ extra|there is no Slurm here", done.stderr):
            assert done.returncode == 0, (words, done.stdout, done.stderr)


def test_the_example_profile_is_valid(tmp_path):
    (tmp_path / "p.toml").write_text(blocks(TESTS.parent / "docs/formats.md", "toml")[0])
    assert profile.read("p.toml").settings == {"blas": 1, "heap": "keep"}


@pytest.mark.slow
def test_the_example_suite_runs():
    script(blocks(TESTS.parent / "docs/suites.md", "yaml")[0], "suite.yaml")
    done = cli("run", "suite.yaml", "--set", "repeats=1", env={"PATH": PATH})
    assert "14 rows measured in 2 benchmarks" in done.stdout, done.stderr


@pytest.mark.slow
def test_the_ci_recipe_gates_a_pull_request(monkeypatch):
    workflow = yaml.safe_load(blocks(TESTS.parent / "docs/comparing.md", "yaml")[0])
    git("init", "-q", "-b", "main", "origin")
    monkeypatch.chdir("origin")
    script("[{name: nap, target: 'bench.py:nap'}]", "benchmarks.yaml")
    for branch, seconds in (("main", 0.005), ("change", 0.008)):
        git("checkout", "-q", "-B", branch)
        script(f"import clocks\ndef nap(): clocks.spend({seconds})", "bench.py")
        git("add", "-A"), git("commit", "-q", "-m", branch)
    git("clone", "-q", ".", "../clone")
    variables = {"PATH": PATH, "GITHUB_BASE_REF": "main", "GITHUB_STEP_SUMMARY": "summary.md"}
    step = workflow["jobs"]["compare"]["steps"][-1]["run"]
    done = subprocess.run(["bash", "-e", "-c", step], cwd="../clone", env=os.environ | variables)
    summary = Path("../clone/summary.md").read_text()
    assert done.returncode == 1 and "slower than origin/main" in summary


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
