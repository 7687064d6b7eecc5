"""The file of an optuna study: opening it after a crash, and after its space has changed."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from threadbench._records import files
from threadbench._search.parameters import Parameters

STUDY_NAME = "threadbench"
_RECORD_START = b'{"op_code"'
# How long the lock of a process that has died is waited for. A shared file system can be slow.
_GRACE_SECONDS = {"alone": 3, "shared": 30}


class _RepairingLock(JournalFileOpenLock):
    """A journal lock that removes a killed writer's unfinished line, which would spoil the next."""

    def __init__(self, path: Path, is_shared: bool) -> None:
        super().__init__(str(path), _GRACE_SECONDS["shared" if is_shared else "alone"])
        self._path = path

    def acquire(self) -> bool:
        super().acquire()
        try:
            if (written := self._path.read_bytes()) and not written.endswith(b"\n"):
                os.truncate(self._path, written.rfind(b"\n") + 1)
        except BaseException:
            self.release()
            raise
        return True


def _without_fragment(line: bytes) -> bytes:
    """Return a journal line without any unfinished record at its start.

    Journals in format 1 can have such lines.
    """
    try:
        json.loads(line)
    except ValueError:
        return line[max(0, line.rfind(_RECORD_START)) :]
    return line


def _migrated(trial: FrozenTrial, parameters: Parameters) -> FrozenTrial:
    """Convert a trial to the current distributions, keeping its original values as an attribute."""
    trial.user_attrs.setdefault("earlier_params", dict(trial.params))
    trial.params = parameters.of(parameters.point(trial.params))
    trial.distributions = parameters.distributions
    return trial


def _migrate(path: Path, parameters: Parameters) -> None:
    """Rewrite the journal at ``path`` if its trials do not fit the current distributions.

    optuna refuses a study in which a parameter changes its distribution. Counts are categories in
    format 1, and the space differs if other pools do work in a later run.
    """
    storage = JournalStorage(JournalFileBackend(str(path)))
    if STUDY_NAME not in optuna.get_all_study_names(storage):
        return
    old = optuna.load_study(study_name=STUDY_NAME, storage=storage)
    wanted = parameters.distributions.items()

    def fits(trial: FrozenTrial) -> bool:
        own = trial.distributions.items()
        return own == wanted if "status" in trial.user_attrs else all(d in wanted for d in own)

    if all(map(fits, old.trials)):
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, path.name)
        storage = JournalStorage(JournalFileBackend(str(scratch)))
        new = optuna.create_study(storage=storage, study_name=STUDY_NAME)
        for name, value in old.user_attrs.items():
            new.set_user_attr(name, value)
        asked = (each for each in old.trials if each.state != TrialState.WAITING)
        new.add_trials(_migrated(each, parameters) for each in asked)
        files.write(path, scratch.read_bytes())


def opened(path: Path, parameters: Parameters, is_shared: bool) -> JournalStorage:
    """Repair, migrate and open a study's journal. Other processes write it too if ``is_shared``."""
    lock = _RepairingLock(path, is_shared)
    backend = JournalFileBackend(str(path), lock)
    lock.acquire()
    try:
        written = path.read_bytes()
        if (mended := b"".join(map(_without_fragment, written.splitlines(True)))) != written:
            files.write(path, mended)
        _migrate(path, parameters)
    finally:
        lock.release()
    return JournalStorage(backend)
