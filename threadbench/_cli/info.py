"""``threadbench info``."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

from threadbench._cli import options
from threadbench._cli.options import option


def command(
    sysroot: Annotated[
        Path | None,
        option("--sysroot", "DIR", "Describe a copy of another machine's /sys and /proc."),
    ] = None,
    lscpu: Annotated[
        Path | None,
        option("--lscpu", "FILE", "Describe the machine in lscpu's output; - is stdin."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show the hardware, the CPU budget, the runtimes and the GPUs."""
    from threadbench._records import result_file
    from threadbench._records.environment import local_environment
    from threadbench._report import machine
    from threadbench._studies import info

    other = info.elsewhere(sysroot, lscpu)
    environment = other or local_environment()
    if not as_json:  # before the libraries, which take seconds to import
        print(*machine.hardware_lines(environment.machine), sep="\n", flush=True)
    if other is None:
        environment = info.with_installed(environment)[0]
    if as_json:
        sys.stdout.buffer.write(result_file.encode(environment))
    elif other is None:
        print(*machine.software_lines(environment), sep="\n")
