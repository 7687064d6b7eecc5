"""Flags that mean the same in every command."""

from __future__ import annotations

import inspect
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from threadbench._errors import InputError
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.knob import Knob

F = TypeVar("F", bound=Callable[..., Any])
_COMMAND = "threadbench.command"


def option(name: str, metavar: str, text: str, hidden: bool = False) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, hidden=hidden)


Target = Annotated[
    str | None,
    typer.Argument(
        metavar="TARGET",
        help="A built-in name, file.py:function, module:function, or -- COMMAND ARGS.",
    ),
]
Batch = Annotated[
    str | None,
    option("--batch", "VALUES", "Batch sizes: 1..256 doubles, 1..8:1 steps, 1,3,12 lists."),
]
Set = Annotated[
    list[str] | None, option("--set", "KEY=VALUES", "A parameter or a knob. May be repeated.")
]
Phase = Annotated[str | None, option("--phase", "NAMES", "Only these, such as forward.")]
Device = Annotated[
    str | None, option("--device", "NAME", "Where a function or model runs: cpu, cuda or cuda:N.")
]
Backend = Annotated[
    str | None, option("--backend", "NAME", "torch, torch-compile, onnxruntime, jax or tensorflow.")
]
Filter = Annotated[
    list[str] | None,
    option(
        "--filter",
        "TEXT",
        "Only a suite's benchmarks whose names hold this, or match it as a glob.",
    ),
]
Budget = Annotated[str | None, option("--budget", "TIME", "End within this time: 90s, 5m or 2h.")]
Timeout = Annotated[
    str | None, option("--timeout", "TIME", "Call a worker hung after this long without an answer.")
]
Out = Annotated[Path | None, option("--out", "FILE", "Where to save the result.")]
On = Annotated[str | None, option("--on", "slurm", "Measure in Slurm jobs, not here.")]
Slurm = Annotated[
    list[str] | None,
    option(
        "--slurm",
        "KEY=VALUE",
        "partition, account, qos, constraint, time, cpus, memory, gpus, exclusive, jobs or wait.",
    ),
]
Seed = Annotated[int, option("--seed", "N", "Seeds the search and the order of turns.")]
Resume = Annotated[bool, typer.Option("--resume", help="Measure only what an earlier run left.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan and stop.")]
InPlace = Annotated[
    bool,
    typer.Option("--in-place", help="Let the command change your real files, not a private copy."),
]
PrintedMetric = Annotated[
    str | None,
    option("--metric", "REGEX", "Judge the last number like this that the command or load prints."),
]
HigherIsBetter = Annotated[
    bool, typer.Option("--higher-is-better", help="The metric is a rate, and not a time.")
]
Require = Annotated[
    list[str] | None,
    option("--require", "'REGEX < NUMBER'", "A limit on a printed number. May be repeated."),
]
Load = Annotated[
    str | None,
    option("--load", "COMMAND", "The target is a service, and this command sends it requests."),
]
Ready = Annotated[
    str | None,
    option("--ready", "PORT_OR_URL", "Where the service answers once it has started."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result alone, as JSON.")]


class SplitCommand(TyperCommand):
    """Keeps what follows ``--`` apart, so that a program's arguments are never read as ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            ctx.meta[_COMMAND] = args[args.index("--") + 1 :]
            return super().parse_args(ctx, args[: args.index("--")])
        is_command = len(args) > 1 and shutil.which(args[0])
        hint = f"threadbench {self.name} -- {' '.join(args[:1])} ..."
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException:
            if is_command:
                raise InputError(f"put -- before the command: {hint}") from None
            raise


def trailing_command(context: typer.Context) -> list[str]:
    if context.meta.get(_COMMAND) == []:
        raise InputError("a command must follow --, as in: -- python train.py")
    return list(context.meta.get(_COMMAND, ()))


def target_of(context: typer.Context, target: str | None) -> str | list[str]:
    command = trailing_command(context)
    if target and command:
        raise InputError(f"give either the target {target} or a command after --, not both")
    if not (target or command):
        raise InputError("name what to measure: vgg19, file.py:function or -- python train.py")
    return target or command


def _knob_flag(knob: Knob, hidden: bool) -> inspect.Parameter:
    flag = option(f"--{knob.name.replace('_', '-')}", knob.usage, f"{knob.help}.", hidden)
    kind = inspect.Parameter.KEYWORD_ONLY
    annotation = Annotated[str | None, flag]
    return inspect.Parameter(knob.name, kind, default=None, annotation=annotation)


def with_knob_flags(hidden: bool = False) -> Callable[[F], F]:
    """Give a command that takes ``**knobs`` one flag for each knob."""

    def decorate(command: F) -> F:
        signature = inspect.signature(command, eval_str=True)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        own += [_knob_flag(knob, hidden) for knob in KNOBS.values()]
        command.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in own}
        return command

    return decorate
