"""Two git revisions in temporary worktrees. The user's files, index and branch are not touched."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from threadbench._errors import InputError, shown
from threadbench._isolation import guardian
from threadbench._isolation.scratch import is_abandoned, is_scratch, scratch_folder
from threadbench._measure.group import ProcessGroup, ending, last_words, tail
from threadbench._workloads.checkout import Checkout
from threadbench._workloads.target import Target

# Inside a hook these name the user's own index and tree, which a checkout would then overwrite.
_HOOK_VARIABLES = ("GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_DIR")
_REMOVE = ("worktree", "remove", "--force", "--force")


def _git(*arguments: object, problem: str | None = None) -> str:
    words = ["git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}"]
    environ = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        done = subprocess.run(
            [*words, *map(str, arguments)],
            capture_output=True,
            env=environ,
            stdin=subprocess.DEVNULL,
        )
    except OSError as error:
        raise InputError(f"--git cannot run git: {error.strerror}") from None
    if done.returncode:
        raise InputError(
            problem or f"git {arguments[0]} failed{last_words(os.fsdecode(done.stderr))}"
        )
    return os.fsdecode(done.stdout).rstrip("\n")


@dataclass(frozen=True)
class Revisions:
    """The two commits of ``--git``."""

    repository: Path
    names: tuple[str, str]
    commits: tuple[str, str]

    @classmethod
    def parse(cls, given: str) -> Revisions:
        """Resolve ``A..B``, ``A...B`` or ``A`` to two commits.

        ``A...B`` starts from the merge base of A and B, and ``A`` alone means ``A..HEAD``.
        """
        repository = Path(_git("rev-parse", "--show-toplevel")).resolve()
        first, dots, second = [*re.split(r"(\.\.\.?)", given, maxsplit=1), "", ""][:3]
        names = first or "HEAD", second or "HEAD"
        base, head = (
            _git(
                *("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"),
                problem=f"git has no revision {shown(name)}: in a shallow clone, fetch it",
            )
            for name in names
        )
        if dots == "...":
            apart = f"{names[0]} and {names[1]} have no common commit here: fetch more history"
            base = _git("merge-base", base, head, problem=apart)
        return cls(repository, names, (base, head))

    def warnings(self) -> list[str]:
        warnings = []
        if len({_git("rev-parse", f"{commit}^{{tree}}") for commit in self.commits}) == 1:
            warnings.append(
                f"{' and '.join(self.names)} hold the same files, so they cannot differ."
            )
        if "HEAD" in self.names and _git("status", "--porcelain", "--untracked-files=no"):
            warnings.append(
                "Your uncommitted changes are on neither side: commit them to measure them."
            )
        return warnings

    def _removal(self, tree: Path) -> list[str]:
        unset = [word for name in _HOOK_VARIABLES for word in ("-u", name)]
        return ["env", *unset, "git", "-C", str(self.repository), *_REMOVE, str(tree)]

    @contextlib.contextmanager
    def checked_out(self, targets: Sequence[Target], build: str | None) -> Iterator[list[Checkout]]:
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder())
            _remove_abandoned()
            checkouts = []
            for name, commit, place in zip(self.names, self.commits, "ab", strict=True):
                tree = scratch / place
                stack.callback(guardian.guard_with_command(self._removal(tree)))
                stack.callback(_remove, tree)
                _git("worktree", "add", "--detach", "--quiet", tree, commit)
                if (tree / ".gitmodules").exists():
                    _git("-C", tree, "submodule", "update", "--init", "--recursive", "--quiet")
                folder = tree / Path.cwd().resolve().relative_to(self.repository)
                folder.mkdir(parents=True, exist_ok=True)
                checkout = Checkout(name, commit, self.repository, tree, folder)
                checkouts.append(replace(checkout, borrowed=_borrow(checkout, targets)))
                if build:
                    _build(checkout, build)
            yield checkouts


def _remove(tree: Path) -> None:
    with contextlib.suppress(InputError):
        _git(*_REMOVE, tree)


def _remove_abandoned() -> None:
    """Remove the worktrees that an earlier comparison left behind, as after a machine crash."""
    for line in _git("worktree", "list", "--porcelain").splitlines():
        folder = Path(line.removeprefix("worktree ")).parent
        if is_scratch(folder) and (is_abandoned(folder) or not folder.exists()):
            _remove(Path(line.removeprefix("worktree ")))


def _borrow(checkout: Checkout, targets: Sequence[Target]) -> frozenset[Path]:
    """Copy into ``checkout`` the benchmark scripts that it lacks, and return their new paths.

    This lets a new benchmark measure an old revision.
    """
    borrowed = set()
    for word in {word for target in targets for word in target.words}:
        if word.endswith((".py", ".sh")) and os.path.isfile(word):
            place = Path(checkout.moved(os.path.abspath(word)))
            if not os.path.lexists(place) and place.resolve().is_relative_to(checkout.tree):
                place.parent.mkdir(parents=True, exist_ok=True)
                borrowed.add(Path(shutil.copy(word, place)))
    return frozenset(borrowed)


def _build(checkout: Checkout, command: str) -> None:
    with tempfile.TemporaryFile() as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        environ = checkout.environment(os.environ)
        group = ProcessGroup(["/bin/sh", "-c", command], environ, cwd=checkout.folder, **streams)
        try:
            status = group.process.wait()
        finally:
            group.close()
        if status:
            words = last_words(tail(log, 1 << 16))
            raise InputError(f"--build {ending(status)} in {checkout.name}{words}")
