"""Submitting jobs through submitit, and asking Slurm about them."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from threadbench._errors import InputError, require
from threadbench._settings.cluster import Cluster

_ANSWER_SECONDS = 20
_WARNING_SECONDS = 20  # before its time is up, a job is told to save what it has


def _said(*argv: str, given: str = "") -> str:
    try:
        done = subprocess.run(
            argv, input=given, capture_output=True, text=True, timeout=_ANSWER_SECONDS
        )
    except FileNotFoundError:
        raise InputError(f"there is no Slurm here: {argv[0]} was not found") from None
    except subprocess.TimeoutExpired:
        raise InputError(
            f"Slurm's controller did not answer {argv[0]} in {_ANSWER_SECONDS} s"
        ) from None
    if done.returncode:
        lines = (line.removeprefix(f"{argv[0]}: error: ") for line in done.stderr.splitlines())
        raise InputError(f"{argv[0]} says: {'; '.join(dict.fromkeys(filter(None, lines)))[:400]}")
    return done.stdout


def queued() -> set[str]:
    """This user's jobs that wait or run. submitit would ask sacct, which many clusters lack."""
    return set(
        _said("squeue", "--noheader", "--array", f"--user={os.getuid()}", "--format=%i").split()
    )


def hosts() -> list[str]:
    """The nodes of the allocation that this process is in."""
    listed = os.environ.get("SLURM_JOB_NODELIST")
    return _said("scontrol", "show", "hostnames", listed).split() if listed else []


def on_host(host: str) -> list[str]:
    """What to put before a command so that it runs on a node of this allocation."""
    return ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={host}", "--overlap", "--cpu-bind=none"]


class Submitter:
    """With ``nodes``, a job starts its own steps, and so is no step itself."""

    def __init__(self, cluster: Cluster, minutes: int, nodes: int) -> None:
        require("--on slurm", "slurm", "submitit")
        if not (shutil.which("sbatch") and shutil.which("srun")):
            raise InputError("there is no Slurm here: sbatch and srun were not found")
        cpus = f"--cpus-per-task={cluster.cpus}" if cluster.cpus else "--cpu-bind=none"
        memory = f"{cluster.memory}M" if cluster.memory else "0" if cluster.exclusive else None
        self._parameters = {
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

    def _executor(self, folder: Path, **more: Any) -> Any:
        import submitit

        if set(str(folder)) & set("%\\\n"):
            raise InputError(
                f"Slurm would misread the path {folder}: use one with no % or backslash"
            )
        executor = submitit.SlurmExecutor(folder)
        executor.update_parameters(**self._parameters, **more)
        return executor

    def script(self, folder: Path, jobs: int) -> str:
        executor = self._executor(folder)
        executor.parameters["map_count"] = jobs if jobs > 1 else None
        # submitit has no public way to show what it would submit.
        return str(executor._make_submission_file_text(executor._submitit_command_str, ""))

    def check(self, folder: Path) -> None:
        """Have Slurm say now whether it would refuse the job."""
        _said("sbatch", "--test-only", given=self.script(folder, 1))

    def submit(
        self, folder: Path, calls: Sequence[Callable[[], None]], after: Sequence[str] = ()
    ) -> list[str]:
        """Their ids. Several become one array. They start once the jobs ``after`` have ended."""
        import submitit

        executor = self._executor(
            folder, dependency=":".join(["afterany", *after]) if after else None
        )
        configuration = {k: v for k, v in os.environ.items() if k.startswith("SLURM_CONF")}
        try:
            # Inside an allocation, its variables would leak into the new jobs.
            with submitit.helpers.clean_env():
                os.environ.update(configuration)
                return (
                    [str(job.job_id) for job in executor.submit_array(list(calls))] if calls else []
                )
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"sbatch says: {str(error).strip()[:400]}") from None
