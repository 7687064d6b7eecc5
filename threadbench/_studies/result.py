"""The public ``Result``, loading one from a file, and saving a partial one on an interrupt."""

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
    """The measurements of a sweep, tune or comparison. Printing a result gives its report.

    Get one from ``sweep``, ``tune``, ``compare`` or ``load``, and do not construct it yourself.

    Args:
        document: The private record that the result wraps.

    Returns:
        A read-only view of that record.

    Example:
        >>> import threadbench as tb
        >>> result = tb.sweep(lambda: sum(range(1000)), tune=False, progress=False)
        >>> [row["label"] for row in result.rows]
        ['stock']
        >>> result.complete
        True
    """

    def __init__(self, document: Document) -> None:
        self._document = document

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The measured rows, each with one side's figures for one phase.

        Returns:
            A list of plain dicts, with the fields that the rows have in the JSON file.
        """
        return list(self.to_dict()["rows"])

    @property
    def complete(self) -> bool:
        """Whether the run measured all that it was asked to.

        Returns:
            False if the run was interrupted, or its budget left some points out.
        """
        return self._document.complete

    @property
    def settings(self) -> Settings:
        """The settings that ``tune`` confirmed.

        Returns:
            The winning ``Settings``, in which no knob is set if nothing beat stock.

        Raises:
            ValueError: If the result is not from a tune that ran to its end.
        """
        return from_mapping(profile.of(self._document).settings)

    def save_profile(self, path: files.StrPath) -> None:
        """Write what ``tune`` confirmed as a profile, for ``use`` and ``threadbench exec``.

        Args:
            path: The TOML file to write. It may replace a profile, but no other file.

        Returns:
            None.

        Raises:
            ValueError: If the result is not from a tune that ran to its end.
        """
        profile.write(path, profile.of(self._document))

    def to_dict(self) -> dict[str, Any]:
        """Convert the whole result to plain Python values.

        Returns:
            A dict with the same contents as the JSON file.
        """
        return dict(msgspec.json.decode(result_file.encode(self._document)))

    def save(self, path: files.StrPath) -> None:
        """Write the result as JSON, which ``load`` reads back.

        Args:
            path: The file to write. A name that ends like a picture or a report is refused.

        Returns:
            None.
        """
        result_file.check_name(path)
        result_file.write(path, self._document)

    def to_dataframe(self) -> pandas.DataFrame:
        """Convert the rows to a flat table. This needs pandas.

        Returns:
            A ``DataFrame`` with the columns of the CSV report, such as ``params.batch`` and
            ``speedup``. Times are in seconds, and sizes in bytes.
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
        """Draw the result's curves with matplotlib.

        Args:
            path: A PNG, SVG or PDF file to save the figure in.
            metric: ``"time"``, ``"throughput"``, ``"speedup"`` or ``"efficiency"``. By default a
                new figure has several panels.
            ax: Existing matplotlib axes to draw one metric on, in place of a new figure.

        Returns:
            The matplotlib figure.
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
        """Render the whole report.

        Args:
            format: ``"table"``, ``"markdown"``, ``"csv"`` or ``"html"``.

        Returns:
            The text of the report.
        """
        return formats.report({"": self._document}, format)

    def _repr_html_(self) -> str:
        return formats.in_notebook(self._document)

    def __repr__(self) -> str:
        return formats.on_screen(self._document, Screen())


def document_of(result: Result) -> Document:
    return result._document


def load(path: files.StrPath) -> Result:
    """Read a saved result.

    Args:
        path: A JSON file written by ``Result.save``, the ``out`` argument or the command line.

    Returns:
        The ``Result`` that the file holds.

    Example:
        >>> import threadbench as tb
        >>> result = tb.sweep(lambda: sum(range(1000)), tune=False, progress=False)
        >>> result.save("sum.json")
        >>> [row["label"] for row in tb.load("sum.json").rows]
        ['stock']
    """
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
