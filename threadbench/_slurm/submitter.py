"""Submitting jobs through submitit, and asking Slurm about them."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from threadbench._errors import InputError, require
from threadbench._measure.worker.srun import ask_slurm
from threadbench._records.cluster import Cluster
from threadbench._slurm.sealing import without_secrets

_WARNING_SECONDS = 20  # before its time is up, a job is told to save what it has
_USERS_OWN = ("SLURM_CONF", "SBATCH_")  # variables that no enclosing job has set


def queued() -> set[str]:
    """Return the ids of this user's jobs that wait or run.

    This asks squeue, since submitit would ask sacct, which many clusters lack.
    """
    flags = ("--all", "--noheader", "--array", f"--user={os.getuid()}", "--format=%i")
    return set(ask_slurm("squeue", *flags).split())


class Submitter:
    """Submits jobs through submitit.

    With ``nodes``, a job starts its own Slurm job steps, and so is not run under srun itself.
    """

    def __init__(self, cluster: Cluster, minutes: int, nodes: int) -> None:
        require("--on slurm", "slurm", "submitit")
        if not (shutil.which("sbatch") and shutil.which("srun")):
            raise InputError("there is no Slurm here: sbatch and srun were not found")
        cpus = f"--cpus-per-task={cluster.cpus}" if cluster.cpus else "--cpu-bind=none"
        memory = f"{cluster.memory}M" if cluster.memory else "0" if cluster.exclusive else None
        self._parameters: dict[str, Any] = {
            "job_name": "threadbench",
            "wckey": None,
            "partition": cluster.partition,
            "account": cluster.account,
            "qos": cluster.qos,
            "constraint": cluster.constraint,
            "time": minutes,
            "signal_delay_s": _WARNING_SECONDS,
            "nodes": nodes or 1,
            "cpus_per_task": cluster.cpus,
            "mem": memory,
            "gres": cluster.gpus and f"gpu:{cluster.gpus}",
            "exclusive": cluster.exclusive or None,
            "stderr_to_stdout": True,
            "use_srun": not nodes,
            "srun_args": [cpus],
        }
        self._python = shlex.quote(sys.executable)
        if nodes:  # Slurm warns only steps, unless told to warn the script, which must then be us
            self._parameters["additional_parameters"] = {"signal": f"B:USR2@{_WARNING_SECONDS}"}
            self._python = f"exec {self._python}"

    def _executor(self, folder: Path, **more: Any) -> Any:
        import submitit

        if set(str(folder)) & set("%\\\n"):
            raise InputError(
                f"Slurm would misread the path {folder}: use one with no % or backslash"
            )
        executor = submitit.SlurmExecutor(folder, python=self._python)
        executor.update_parameters(**self._parameters, **more)
        return executor

    def script(self, folder: Path, jobs: int) -> str:
        executor = self._executor(folder)
        executor.parameters["map_count"] = jobs if jobs > 1 else None
        # submitit has no public way to show what it would submit.
        return str(executor._make_submission_file_text(executor._submitit_command_str, ""))

    def check(self, folder: Path) -> None:
        """Ask Slurm whether it would accept the job, and raise InputError if not."""
        ask_slurm("sbatch", "--test-only", given=self.script(folder, 1))

    def submit(
        self, folder: Path, calls: Sequence[Callable[[], None]], after: Sequence[str] = ()
    ) -> list[str]:
        """Submit the calls as jobs, and return their ids.

        Several calls become one array. They start once the jobs in ``after`` have ended.
        """
        import submitit

        executor = self._executor(
            folder, dependency=":".join(["afterany", *after]) if after else None
        )
        configuration = {k: v for k, v in os.environ.items() if k.startswith(_USERS_OWN)}
        try:
            # Inside an allocation, its variables would leak into the new jobs.
            with submitit.helpers.clean_env(), without_secrets(calls) as sealed:
                os.environ.update(configuration)
                return [str(job.job_id) for job in executor.submit_array(sealed)] if calls else []
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"sbatch says: {str(error).strip()[:400]}") from None
