"""A legend under a figure, which grows so that no entry is cut off."""

from __future__ import annotations

from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, FigureBase

_MOST_COLUMNS = 4
_MOST_ENTRIES = 48
_MARGIN_INCHES = 0.3


def add_below(picture: Figure, part: FigureBase, panels: Iterable[Axes], title: str = "") -> None:
    """Add one legend below the panels, and enlarge the picture to fit it.

    ``part`` is the picture itself, or the subfigure that holds the panels.
    """
    entries = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if len(entries) > _MOST_ENTRIES:
        title = f"the first {_MOST_ENTRIES} of {len(entries)} curves; {title}".removesuffix("; ")
    width, height = picture.get_size_inches()
    renderer = FigureCanvasAgg(picture).get_renderer()  # type: ignore[no-untyped-call]
    for columns in range(_MOST_COLUMNS, 0, -1):
        legend = part.legend(
            list(entries.values())[:_MOST_ENTRIES],
            list(entries)[:_MOST_ENTRIES],
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            title=title,
            title_fontsize=8,
        )
        across, down = (each / picture.dpi for each in legend.get_window_extent(renderer).size)
        if across + _MARGIN_INCHES <= width or columns == 1:
            break
        legend.remove()
    picture.set_size_inches(max(width, across + _MARGIN_INCHES), height + down)
