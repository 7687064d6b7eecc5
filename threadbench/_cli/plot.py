"""``threadbench plot``."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from threadbench._cli.options import option


def command(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="A result's JSON file.")],
    out: Annotated[
        Path | None, option("--out", "FILE", "A .png, .svg or .pdf file to write.")
    ] = None,
    metric: Annotated[
        str | None,
        option("--metric", "time|throughput|speedup|efficiency", "By default time above speedup."),
    ] = None,
) -> None:
    """Draw a saved result's curves."""
    from threadbench._records import files, result_file

    document = result_file.read(result)
    from threadbench._report.plots import figure

    path = out or files.unused(result.with_suffix(".png"))
    figure.save(document, path, metric)
    print(f"Saved {path}.")
