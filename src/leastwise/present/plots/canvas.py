"""What all plots share: their look, and safe handling of users' text and of many points."""

from __future__ import annotations

import io
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context, style
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import AutoLocator

from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array
from leastwise.wording import printable

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^DvP<X"
GREY = "#555555"
MOST_POINTS = 3_000
_WIDE_COVERAGE = (
    "Noto Sans CJK TC",
    "Noto Sans CJK JP",
    "PingFang TC",
    "Microsoft JhengHei",
    "Arial Unicode MS",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
)


DRAWING = threading.RLock()  # Matplotlib's settings and the warning filters belong to the whole process.


_given: list[Any] = []  # The user's own axes, while `DRAWING` is held.


def draw_on(ax: Any, draw: Callable[[], Picture]) -> Any:
    """The picture; or, drawn on the user's axes, their figure."""
    axes = [] if ax is None else list(np.ravel(np.array(ax, object)))
    if not all(isinstance(own, Axes) for own in axes):
        raise LeastwiseError("ax takes Matplotlib axes, as plt.subplots() gives them.")
    with DRAWING:
        _given[:] = axes
        try:
            picture = draw().finished()
        finally:
            _given.clear()
        for own in axes:
            _set_fonts(own)
        return axes[0].figure if axes else picture


def _set_fonts(artist: Any) -> None:
    for text in artist.findobj(Text):
        text.set(fontfamily=_fonts(), usetex=False, parse_math=True)  # As `literal` expects, and never LaTeX.


@contextmanager
def report_style() -> Iterator[None]:
    """Matplotlib's defaults, whatever the user's own settings."""
    with DRAWING, style.context("default"):
        yield


def literal(text: str, width: int = 70) -> str:
    """Users' text, wrapped, with nothing in it that Matplotlib would take for mathematics."""
    lines = textwrap.wrap(printable(text), width, max_lines=3, placeholder="...", break_on_hyphens=False)
    return "\n".join(lines).replace("$", r"\$")


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *[name for name in _WIDE_COVERAGE if name in installed][:1], "sans-serif"]


class Picture(Figure):  # type: ignore[misc]
    """A figure that shows itself in a notebook."""

    @staticmethod
    def grid(count: int = 1, columns: int = 1, size: tuple[float, float] = (7, 4.4)) -> tuple[Picture, list[Any]]:
        columns = min(columns, count)
        rows = -(-count // columns)
        picture = Picture(figsize=(size[0] * columns, size[1] * rows), dpi=110, layout="constrained")
        if _given and len(_given) < count:
            raise LeastwiseError(f"This plot has {count} panels. Give ax a list of that many, or name one variable.")
        panels = _given[:count] or [picture.add_subplot(rows, columns, number + 1) for number in range(count)]
        for panel in panels:
            panel.spines[["top", "right"]].set_visible(False)
            panel.grid(color="#e8e8e8", linewidth=0.7)
            panel.set_axisbelow(True)
            panel.tick_params(labelfontfamily=_fonts())
        return picture, panels

    @staticmethod
    def multiples(count: int, size: tuple[float, float] = (4.2, 3.4)) -> tuple[Picture, list[Any]]:
        return Picture.grid(count, 2 if count == 4 else 3, size)

    def finished(self) -> Picture:
        _set_fonts(self)
        for panel in self.axes:  # Matplotlib's own count of ticks assumes short labels.
            if isinstance(panel.xaxis.get_major_locator(), AutoLocator):
                panel.locator_params(axis="x", nbins=int(1.2 * _inches(panel)))
        return self

    def with_pyplot(self) -> Picture:
        """Known to pyplot, so that `plt.show()` shows it. A notebook shows it anyway, and would then do so twice."""
        from matplotlib import pyplot

        if "inline" not in pyplot.get_backend() and threading.current_thread() is threading.main_thread():
            pyplot.figure(FigureClass=lambda **_: self)
        return self

    def show(self, warn: bool = True) -> None:
        from matplotlib import pyplot

        if "inline" in pyplot.get_backend():
            from IPython.display import display

            display(self)
        else:
            if self.canvas.manager is None:
                self.with_pyplot()
            pyplot.show()

    def svg(self) -> str:
        """With text left as text, for the browser's own fonts to draw."""
        buffer = io.StringIO()
        with DRAWING, rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            self.finished().savefig(
                buffer, format="svg", dpi=130, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        return buffer.getvalue()[buffer.getvalue().index("<svg") :]

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def _inches(panel: Any) -> float:
    cell = panel.get_subplotspec()
    return float(panel.figure.bbox.width / panel.figure.dpi / (cell.get_geometry()[1] if cell else 1))


def label(panel: Any, title: str, x: str = "", y: str = "") -> None:
    width = int(9.5 * _inches(panel))
    panel.set_title(literal(title, width), loc="left", fontsize=10.5)
    panel.set_xlabel(literal(x, width))
    panel.set_ylabel(literal(y, 40))


def legend(panel: Any, entries: dict[str, Any], title: str | None = None) -> None:
    """Given outright, since Matplotlib would drop a label that starts with an underscore."""
    box = panel.legend(
        list(entries.values()),
        ["x"] * len(entries),
        title=title and literal(title, 30),
        fontsize=9,
        framealpha=0.85,
        edgecolor="none",
        loc="best",
    )
    for text, name in zip(box.get_texts(), entries):
        text.set_text(literal(name, 36))


def points(panel: Any, x: Array, y: Array, colour: str = COLOURS[0], marker: str = "o") -> None:
    """A scatter, or for many points their density in bins."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) > MOST_POINTS:
        shades = LinearSegmentedColormap.from_list("", ["#dde3e8", "#4a5966"])
        panel.hexbin(
            x,
            y,
            gridsize=70,
            mincnt=1,
            bins="log",
            cmap=shades,
            linewidths=0,
            rasterized=True,
            yscale=panel.get_yscale(),
        )
    else:
        size, alpha = (34, 0.9) if len(x) < 50 else (15, 0.55) if len(x) < 800 else (7, 0.4)
        panel.scatter(x, y, s=size, color=colour, marker=marker, alpha=alpha, linewidths=0, rasterized=len(x) > 400)
