"""One panel: the prediction along a variable, perhaps by the levels of a factor, and perhaps among the data."""

from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import AutoLocator, LogLocator, NullLocator

from leastwise.diagnostics.calibration import calibration_bins
from leastwise.diagnostics.sample import Sample
from leastwise.formula import term_columns
from leastwise.inference.curves import curve, typical_values
from leastwise.inference.scales import natural_scale, response
from leastwise.models.covariance import Columns
from leastwise.numerics.doubledouble import Array
from leastwise.present.plots.canvas import COLOURS, GREY, MARKERS, MOST_POINTS, legend, literal, points
from leastwise.present.subject import Subject
from leastwise.wording import provided

_MOST_LEVELS, _GRID_POINTS = 25, 120


class _Series(NamedTuple):
    """One level of the grouping factor, or else all the rows."""

    name: str
    colour: str
    marker: str
    number: int
    rows: Array  # Whether each row of the sample is in it.
    held: dict[str, int]


class Along:
    def __init__(self, panel: Any, subject: Subject, name: str | None, with_data: bool) -> None:
        self.panel, self.subject, self.name, self.with_data = panel, subject, name, with_data
        self.sample, self.binary, design = subject.sample, subject.fit.binary, subject.fit.design
        self.numeric = name is not None and design.is_numeric(name)
        self.typical = typical_values(design, self.sample.rows.block)
        self.group = self._grouping(name) if name else None
        self.held = [other for other in design.formula.predictors if other not in (name, self.group)]
        self.entries: dict[str, Any] = {}  # Of the legend.

    def draw(self) -> None:
        if self.subject.log_rate and self.subject.formula.outcome.expression.kind != "log1p":
            self._use_log_scale()
        if self.name and self.numeric:
            self._along_number(self.name)
        else:
            self._across_levels()
        if len(self.entries) > 1:
            legend(self.panel, self.entries, self.group and self.subject.naming.label(self.group))

    @property
    def title(self) -> str:
        if self.name is None:
            return ""
        many = not self.numeric and len(self.subject.fit.design.factor_of(self.name).levels) > _MOST_LEVELS
        return self.subject.naming.titled(self.name) + provided(many, f" (the {_MOST_LEVELS} commonest)")

    def _grouping(self, name: str) -> str | None:
        """A factor of few levels that is crossed with `name`; or failing that any, to colour a scatter by."""
        design = self.subject.fit.design
        few = [f.column for f in design.factors if f.column and 1 < len(f.levels) <= len(COLOURS)]
        few = [column for column in few if column != name]
        crossed = [column for column in few if column in term_columns(*design.formula.terms_with(name))]
        return next(iter(crossed or (few if self.numeric and self.with_data else [])), None)

    def _levels(self, name: str) -> dict[str, int]:
        """The commonest levels, in order, with their codes in the source."""
        counts, levels = np.bincount(self.sample.rows.labels(name)), self.sample.frame.source.levels[name].levels
        shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
        return {levels[code]: int(code) for code in shown if counts[code]}

    def _series(self) -> list[_Series]:
        if not self.group:
            return [_Series("fit", COLOURS[0], MARKERS[0], 0, np.ones(self.sample.rows.size, bool), {})]
        codes = self.sample.rows.labels(self.group)
        return [
            _Series(level, colour, marker, number, codes == code, {self.group: code})
            for number, ((level, code), colour, marker) in enumerate(
                zip(self._levels(self.group).items(), cycle(COLOURS), cycle(MARKERS))
            )
        ]

    def _predicted(self, values: Array, held: dict[str, int], model: Sample | None = None) -> Columns:
        fit, frame = (model.fit, model.frame) if model else (self.subject.fit, self.sample.frame)
        setting = self.sample.frame.setting(self.typical | held | ({self.name: values} if self.name else {}))
        return curve(fit, frame, self.sample.rows.block, setting, len(values), self.subject.alpha)

    def _use_log_scale(self) -> None:
        self.panel.set_yscale("log")
        self.panel.yaxis.set_major_formatter("{x:,.12g}")
        low, high = np.quantile(_outcomes(self.sample), [0, 1])
        decades = LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,))
        self.panel.yaxis.set(major_locator=AutoLocator() if high < 10 * low else decades, minor_locator=NullLocator())

    def _along_number(self, name: str) -> None:
        x, y, extremes = self.sample.rows.values(name), _outcomes(self.sample), self.subject.examination.extremes
        binned, distinct = len(x) > MOST_POINTS, np.unique(x)
        if self.with_data and binned and not self.binary:
            points(self.panel, x, y)
            points(self.panel, extremes.rows.values(name), _outcomes(extremes), GREY, ".")
        for series in self._series():
            own = x[series.rows]
            low, high = (own.min(), own.max()) if self.group else self.subject.fit.ranges[name]
            self._line(distinct if len(distinct) <= 2 else np.linspace(low, high, _GRID_POINTS), series)
            if self.with_data and self.binary:
                self._events(own, y[series.rows], series)
            elif self.with_data and not binned:
                points(self.panel, own, y[series.rows], series.colour, series.marker)
        if self.with_data and len(self.subject.formula.predictors) > 1:
            self._crude_line(name)
        if self.subject.fit.design.is_date(name):
            self.panel.xaxis_date("UTC")
            self.panel.tick_params(axis="x", labelrotation=30)

    def _line(self, grid: Array, series: _Series) -> None:
        found, shading = self._predicted(grid, series.held), {"color": series.colour, "linewidth": 0}
        (self.entries[series.name],) = self.panel.plot(grid, found["estimate"], color=series.colour, linewidth=2)
        band = self.panel.fill_between(grid, found["ci_lower"], found["ci_upper"], alpha=0.22, **shading)
        if self.with_data and not self.group:
            self.entries[f"{self.subject.level} interval for the fit"] = band
            if "pi_lower" in found:
                band = self.panel.fill_between(grid, found["pi_lower"], found["pi_upper"], alpha=0.08, **shading)
                weight = provided(self.subject.fit.options.weights, " of median weight")
                self.entries[f"{self.subject.level} interval for a new row{weight}"] = band

    def _events(self, x: Array, y: Array, series: _Series) -> None:
        """A rug of the outcomes; and their shares in bins, unless the line holds something fixed that those mix."""
        every, offset = self.sample.rows.size // 600 + 1, (2 * y - 1) * (0.02 + 0.015 * series.number)
        self.panel.scatter(x[::every], (y + offset)[::every], marker="|", color=series.colour, alpha=0.4, s=25)
        if len(x) >= 45 and not self.held:
            middles, shares, _ = calibration_bins(x, y, self.sample.rows.row_weights[series.rows])
            dots = self.panel.scatter(middles, shares, color=series.colour, marker=series.marker, s=28)
            if not self.group:
                self.entries["share observed"] = dots

    def _crude_line(self, name: str) -> None:
        formula = self.subject.formula
        alone = [term for term in formula.terms if list(term_columns(term)) == [name]]
        if alone and (crude := self.sample.refitted(formula.rewritten(((), *alone)))):
            grid = np.linspace(*self.subject.fit.ranges[name], _GRID_POINTS)
            (line,) = self.panel.plot(
                grid, self._predicted(grid, {}, crude)["estimate"], "--", color="black", linewidth=1.3
            )
            self.entries[f"crude: {self.subject.naming.label(name)} alone"] = line

    def _across_levels(self) -> None:
        levels, every = self._levels(self.name) if self.name else {"all rows": 0}, self._series()
        codes, width = np.array(list(levels.values())), 0.66 / len(every)
        own = self.sample.rows.labels(self.name) if self.name else np.zeros(self.sample.rows.size, int)
        spots = np.where(np.isin(own, codes), codes.searchsorted(own), np.nan)
        spots += np.random.default_rng(0).uniform(-width / 3, width / 3, len(own))
        among_data = self.with_data and not self.binary
        for series in every:
            shift = (series.number - (len(every) - 1) / 2) * width
            if among_data:
                points(
                    self.panel,
                    spots[series.rows] + shift,
                    _outcomes(self.sample)[series.rows],
                    series.colour,
                    series.marker,
                )
            found, places = self._predicted(codes, series.held), np.arange(len(levels)) + shift
            ink = "black" if among_data else series.colour
            self.panel.vlines(places, found["ci_lower"], found["ci_upper"], color=ink, linewidth=2)
            (self.entries[series.name],) = self.panel.plot(
                places,
                found["estimate"],
                series.marker,
                color=series.colour if self.group else ink,
                markeredgecolor=ink,
            )
        style: dict[str, Any] = {}
        if len(levels) > 12:
            style = {"rotation": 90, "fontsize": 7}
        elif len(levels) * max(map(len, levels)) > 40:
            style = {"rotation": 45, "ha": "right"}
        self.panel.set_xticks(range(len(levels)), [literal(level, 18) for level in levels], **style)
        self.panel.set_xlim(-0.6, len(levels) - 0.4)


def _outcomes(sample: Sample) -> Array:
    """In their own units."""
    fit, values = sample.fit, sample.rows.outcome + sample.fit.design.outcome_centre
    return values if fit.binary else response(fit, natural_scale(fit)).respond(values)[0]
