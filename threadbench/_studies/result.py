"""The public Result."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from threadbench._errors import require
from threadbench._records import files, profile, result_file
from threadbench._records.schema import Document
from threadbench._report import formats
from threadbench._report.page import Screen
from threadbench._report.writers import spreadsheet
from threadbench._settings.settings import Settings, from_mapping

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from threadbench._studies.recorder import Recorder


class Result:
    """What a run measured. Printing it gives the report. Get one from a run or ``load``."""

    def __init__(self, document: Document) -> None:
        self._document = document

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The rows as plain dicts, with the fields that they have in the JSON file."""
        return list(self.to_dict()["rows"])

    @property
    def complete(self) -> bool:
        """False if the run was interrupted, or its budget left some points out."""
        return self._document.complete

    @property
    def settings(self) -> Settings:
        """What ``tune`` confirmed. No knob is set if nothing beat stock."""
        return from_mapping(profile.of(self._document).settings)

    def save_profile(self, path: files.StrPath) -> None:
        """Write what ``tune`` confirmed as a profile, for ``use`` and ``threadbench exec``."""
        profile.write(path, profile.of(self._document))

    def to_dict(self) -> dict[str, Any]:
        """The whole result, as the JSON file holds it."""
        return dict(msgspec.json.decode(result_file.encode(self._document)))

    def save(self, path: files.StrPath) -> None:
        result_file.check_name(path)
        result_file.write(path, self._document)

    def to_dataframe(self) -> pandas.DataFrame:
        """The rows as a flat pandas table, with columns such as ``params.batch`` and ``speedup``.

        The columns are those of the CSV report. Times are in seconds, and sizes in bytes.
        """
        require("to_dataframe", "pandas", "pandas")
        import pandas

        columns, lines = spreadsheet.records({"": self._document})
        return pandas.DataFrame(lines, columns=[name for name in columns if name != "file"])

    def plot(
        self,
        path: files.StrPath | None = None,
        *,
        metric: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the curves, and save them if ``path`` names a PNG, SVG or PDF file.

        ``metric`` is ``"time"``, ``"throughput"``, ``"speedup"`` or ``"efficiency"``. By default a
        new figure has several panels. With ``ax``, one metric is drawn on those matplotlib axes.
        """
        from threadbench._report.plots import figure

        if ax is None and path is not None:
            return figure.save(self._document, path, metric)
        if ax is None:
            return figure.draw(self._document, metric)
        figure.draw_on(ax, self._document, metric)
        whole = ax.figure.figure
        if path is not None:
            figure.write(whole, path)
        return whole

    def report(self, format: str = "table") -> str:
        """The whole report, as ``"table"``, ``"markdown"``, ``"csv"`` or ``"html"``."""
        return formats.report({"": self._document}, format)

    def _repr_html_(self) -> str:
        return formats.in_notebook(self._document)

    def __repr__(self) -> str:
        return formats.on_screen(self._document, Screen())


def document_of(result: Result) -> Document:
    return result._document


def load(path: files.StrPath) -> Result:
    """Open a saved result."""
    return Result(result_file.read(path))


@contextlib.contextmanager
def keeping_partial(recorder: Recorder, default: Path) -> Iterator[None]:
    """On an interrupt, save what is done even if the caller named no file, and say where."""
    try:
        yield
    except KeyboardInterrupt:
        if recorder.document.rows or recorder.document.trials:
            recorder.path = recorder.path or files.unused(default)
            recorder.save()
            advice = f"call again with out={str(recorder.path)!r}, resume=True"
            print(f"Interrupted. What is done has been saved: {advice}.", file=sys.stderr)
        raise
    finally:
        recorder.close()
