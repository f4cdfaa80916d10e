"""One panel: the prediction along a variable, perhaps by the levels of a factor, and perhaps among the data."""

from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import AutoLocator, LogLocator, NullLocator

from leastwise.contract.answers import LOG_RATES
from leastwise.design.masking import Mask
from leastwise.diagnostics.calibration import calibration_bins
from leastwise.diagnostics.sample import Sample
from leastwise.formula import term_columns
from leastwise.inference.predictions import Predictor
from leastwise.numerics.doubledouble import Array
from leastwise.present.plots.canvas import COLOURS, GREY, MARKERS, MOST_POINTS, legend, literal, points
from leastwise.present.subject import Subject
from leastwise.uncertainty.covariance import Columns
from leastwise.wording import provided

_MOST_LEVELS, _GRID_POINTS = 25, 120


class _Series(NamedTuple):
    """One of several outcomes, one level of the grouping factor, or else all the rows."""

    name: str
    colour: str
    marker: str
    number: int
    rows: Array  # Whether each row of the sample is in it.
    held: dict[str, int]
    outcome: str = ""


class Along:
    def __init__(self, panel: Any, subject: Subject, name: str | None, with_data: bool) -> None:
        self.panel, self.subject, self.name, self.with_data = panel, subject, name, with_data
        self.sample, design, kind = subject.sample, subject.fit.design, subject.fit.outcome_kind
        self.several = kind == "category"
        self.yes_or_no = kind != "amount" and "trials" not in self.sample.rows.kinds
        self.numeric = name is not None and design.is_numeric(name)
        self.typical = self.sample.typical_values
        self.group = self._grouping(name) if name and not self.several else None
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
            title = self.subject.name if self.several else self.group and self.subject.naming.label(self.group)
            legend(self.panel, self.entries, title)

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
        counts, levels = np.bincount(self.sample.rows.codes_of(name)), self.sample.frame.source.categorical[name].levels
        shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
        return {levels[code]: int(code) for code in shown if counts[code]}

    def _series(self) -> list[_Series]:
        if not self.group:
            every = np.ones(self.sample.rows.size, bool)
            looks = zip(self.subject.fit.answers(), cycle(COLOURS), cycle(MARKERS))
            return [
                _Series(
                    name or provided(self.subject.fit.share_below, self.subject.scale.summary) or "fit",
                    colour,
                    marker,
                    at,
                    every,
                    {},
                    name,
                )
                for at, (name, colour, marker) in enumerate(looks)
            ]
        codes = self.sample.rows.codes_of(self.group)
        return [
            _Series(level, colour, marker, number, codes == code, {self.group: code})
            for number, ((level, code), colour, marker) in enumerate(
                zip(self._levels(self.group).items(), cycle(COLOURS), cycle(MARKERS))
            )
        ]

    def _predicted(self, values: Array, series: _Series | None, model: Sample | None = None) -> Columns:
        """In the outcome's own units."""
        fit, frame = (model.fit, model.frame) if model else (self.subject.fit, self.sample.frame)
        varied = (series.held if series else {}) | ({self.name: values} if self.name else {})
        block = self.sample.rows.block.take(np.zeros(len(values), np.intp))
        predictor = Predictor(
            fit.for_average_group,
            replace(frame, mask=Mask(lenient=True), outcome=False),
            fit.natural_scale,
            self.subject.alpha,
        )
        setting = self.sample.frame.setting(self.typical | varied)
        for name in fit.new_row_columns:  # A new row has the median weight.
            setting.numbers.setdefault(name, np.median(self.sample.rows.block.numbers[name]))
        found = predictor(block.overridden(setting))[0]
        wanted = series.outcome if series else ""
        return {name: column for (name, outcome), column in found.items() if outcome == wanted}

    def _outcomes(self, sample: Sample, outcome: str = "") -> Array:
        """In their own units, and moved to the offset that the line has."""
        fit, rows = sample.fit, sample.rows
        answer = fit.answers(fit.natural_scale)[outcome]
        if self.yes_or_no or not (fit.design.formula.offset or fit.design.absorbs):
            return answer.observed(rows)
        block = rows.as_block()
        shift = sample.frame.encoder(block.overridden(sample.frame.setting(self.typical))).offset - rows.offset
        if (
            fit.design.absorbs
        ):  # The other predictors differ between the groups too, so they are held as the line's are.
            values = {name: self.typical[name] for name in self.held}
            values |= {self.name: self._values(sample)} if self.numeric and self.name else {}
            moved = sample.frame.encoder(block.overridden(sample.frame.setting(values)))
            shift += fit.for_average_group.predictor(moved) - fit.predictor(rows) + rows.offset - moved.offset
        with np.errstate(all="ignore"):
            return answer.link.respond(answer.link.of(answer.observed(rows)) + shift)[0]

    def _values(self, sample: Sample) -> Array:
        """Of the variable. If it or its log is a plain slope, what absorbed factors explain of that is taken out."""
        values, solution = sample.rows.values(str(self.name)), sample.fit.solution
        design, shifts = solution.design, solution.groups.part(solution.directions)
        column = design.columns_of(terms := design.formula.terms_with(str(self.name)))
        if shifts is None or not design.absorbs or len(column) != 1 or terms[0][1:] or not solution.kept[column]:
            return values
        along = np.linalg.pinv(solution.root)[:, column]  # Moves this coefficient alone, and the effects with it.
        explained = sample.rows.times(np.zeros((design.raw_size, 1)), shifts @ along)[0]
        explained -= solution.groups.average(shifts @ along)
        expression = terms[0][0].expression
        if expression.kind in ("log", "log2", "log10") and not expression.operands[0].operands:
            return np.asarray(values * np.exp(explained * LOG_RATES[expression.kind]))
        return values if expression.operands or terms[0][0].basis else np.asarray(values + explained)

    def _use_log_scale(self) -> None:
        self.panel.set_yscale("log")
        self.panel.yaxis.set_major_formatter("{x:,.12g}")
        low, high = np.quantile(self._outcomes(self.sample), [0, 1])
        decades = LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,))
        self.panel.yaxis.set(major_locator=AutoLocator() if high < 10 * low else decades, minor_locator=NullLocator())

    def _along_number(self, name: str) -> None:
        x, extremes = self._values(self.sample), self.subject.examination.extremes
        binned, distinct = len(x) > MOST_POINTS, np.unique(x)
        if self.with_data and binned and not self.yes_or_no:
            points(self.panel, x, self._outcomes(self.sample))
            points(self.panel, self._values(extremes), self._outcomes(extremes), GREY, ".")
        for series in self._series():
            own, y = x[series.rows], self._outcomes(self.sample, series.outcome)
            low, high = (
                (own.min(), own.max())
                if self.group or self.subject.fit.design.absorbs
                else self.subject.fit.ranges[name]
            )
            self._line(distinct if len(distinct) <= 2 else np.linspace(low, high, _GRID_POINTS), series)
            if self.with_data and self.yes_or_no:
                self._events(own, y[series.rows], series)
            elif self.with_data and not binned:
                points(self.panel, own, y[series.rows], series.colour, series.marker)
        if (
            self.with_data
            and len(self.subject.formula.predictors) > 1
            and not self.several
            and self.subject.formula.is_plain
        ):
            self._crude_line(name)
        if self.subject.fit.design.is_date(name):
            self.panel.xaxis_date("UTC")
            self.panel.tick_params(axis="x", labelrotation=30)

    def _line(self, grid: Array, series: _Series) -> None:
        found, shading = self._predicted(grid, series), {"color": series.colour, "linewidth": 0}
        (self.entries[series.name],) = self.panel.plot(grid, found["estimate"], color=series.colour, linewidth=2)
        band = self.panel.fill_between(grid, found["ci_lower"], found["ci_upper"], alpha=0.22, **shading)
        if self.with_data and not self.group and not self.several:
            if self.subject.with_intervals:
                self.entries[f"{self.subject.level} interval for the fit"] = band
            if "pi_lower" in found and not self.subject.formula.offset and self.subject.fit.outcome_kind == "amount":
                band = self.panel.fill_between(grid, found["pi_lower"], found["pi_upper"], alpha=0.08, **shading)
                weight = provided(self.subject.fit.model.weights, " of median weight")
                self.entries[f"{self.subject.level} interval for a new row{weight}"] = band

    def _events(self, x: Array, y: Array, series: _Series) -> None:
        """A rug of the outcomes; and their shares in bins, unless the line holds something fixed that those mix."""
        every, offset = self.sample.rows.size // 600 + 1, (2 * y - 1) * (0.02 + 0.015 * series.number)
        x_shown, y_shown = (x[y > 0], (-offset)[y > 0]) if self.several else (x, y + offset)
        self.panel.scatter(x_shown[::every], y_shown[::every], marker="|", color=series.colour, alpha=0.4, s=25)
        if len(x) >= 45 and not self.held and not self.subject.formula.absorbed:
            middles, shares, _ = calibration_bins(x, y, self.sample.rows.row_weights[series.rows])
            dots = self.panel.scatter(middles, shares, color=series.colour, marker=series.marker, s=28)
            if not self.group and not self.several:
                self.entries["share observed"] = dots

    def _crude_line(self, name: str) -> None:
        formula = self.subject.formula
        alone = [term for term in formula.terms if list(term_columns(term)) == [name]]
        if alone and (crude := self.sample.refitted(formula.rewritten(((), *alone)))):
            grid = np.linspace(*self.subject.fit.ranges[name], _GRID_POINTS)
            (line,) = self.panel.plot(
                grid, self._predicted(grid, None, crude)["estimate"], "--", color="black", linewidth=1.3
            )
            self.entries[f"crude: {self.subject.naming.label(name)} alone"] = line

    def _across_levels(self) -> None:
        levels, every = self._levels(self.name) if self.name else {"all rows": 0}, self._series()
        codes, width = np.array(list(levels.values())), 0.66 / len(every)
        own = self.sample.rows.codes_of(self.name) if self.name else np.zeros(self.sample.rows.size, int)
        spots = np.where(np.isin(own, codes), codes.searchsorted(own), np.nan)
        spots += np.random.default_rng(0).uniform(-width / 3, width / 3, len(own))
        among_data = self.with_data and not self.yes_or_no
        for series in every:
            shift = (series.number - (len(every) - 1) / 2) * width
            if among_data:
                points(
                    self.panel,
                    spots[series.rows] + shift,
                    self._outcomes(self.sample)[series.rows],
                    series.colour,
                    series.marker,
                )
            found, places = self._predicted(codes, series), np.arange(len(levels)) + shift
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
