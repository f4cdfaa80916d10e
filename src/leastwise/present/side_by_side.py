"""Several models' coefficients in one table, for a paper."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from leastwise.contract.fit import Fit, Parameters
from leastwise.engine.curves import curves_of
from leastwise.errors import LeastwiseError
from leastwise.formula import term_label
from leastwise.inference.anova import curve_test
from leastwise.present.documents import WRITERS
from leastwise.present.text import Naming, Shown, aligned, figure, html_paragraphs, html_table
from leastwise.wording import listed, printable, provided
from leastwise.writing import format_of, replacing

_MOST_IN_A_TERM = 30
_MEASURES = {
    "rsquared": ("R²", 3),
    "rsquared_adj": ("Adjusted R²", 3),
    "rsquared_within": ("Within R²", 3),
    "rsquared_marginal": ("Marginal R²", 3),
    "rsquared_conditional": ("Conditional R²", 3),
    "prsquared": ("Pseudo-R²", 3),
    "aic": ("AIC", 1),
}


class ModelTable:
    """Prints, renders in a notebook, and saves. `rows` holds its cells, the header first."""

    def __init__(self, models: Sequence[tuple[Fit, Naming]], names: Sequence[str] | None = None) -> None:
        fits = [fit for fit, _ in models]
        if names is not None and (isinstance(names, str) or len(names) != len(fits)):
            raise LeastwiseError(f"names must be a list with one name for each of the {len(fits)} models.")
        header = list(map(str, names)) if names else [f"({number})" for number in range(1, len(fits) + 1)]
        labels = {name: label for _, naming in models for name, label in naming.labels.items()}
        self.rows = [list(map(printable, row)) for row in (["", *header], *_body(fits, labels))]
        self.note = " ".join(_remarks(fits))

    def __repr__(self) -> str:
        return "\n".join([*aligned(self.rows), self.note])

    def _repr_html_(self) -> str:
        return Shown("", html_table(self.rows) + html_paragraphs([self.note]))._repr_html_()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .docx, .tex, .html, .md or .csv, as the name says."""
        write = WRITERS[format_of(path, list(WRITERS))]
        with replacing(path) as temporary:
            write(temporary, self.rows, self.note)


def _body(fits: Sequence[Fit], labels: Mapping[str, str]) -> Iterator[list[str]]:
    def outcome(fit: Fit) -> str:
        name = fit.design.formula.outcome.label
        return labels.get(name, name) + provided(event := fit.particulars.get("event"), f" = {event}")

    yield ["Outcome", *map(outcome, fits)]
    cells = [dict(chain(*(_cells(fit, own).items() for own in fit.parameters))) for fit in fits]
    for name in dict.fromkeys(chain(*cells)):
        values, errors = zip(*(column.get(name, ("", "")) for column in cells))
        yield [labels.get(name, name), *values]
        if any(errors):
            yield ["", *errors]
    if any(fit.design.groupings for fit in fits):
        for heading, absorbs in (("Absorbed", True), ("Random terms by", False)):
            labels_used = [", ".join(fit.design.grouping_labels) * (fit.design.absorbs == absorbs) for fit in fits]
            yield from [[heading, *labels_used]] * any(labels_used)
    yield ["Rows", *(f"{fit.nobs:,}" for fit in fits)]
    for key, (label, decimals) in _MEASURES.items():
        if any(key in fit.measures for fit in fits):
            yield [
                label,
                *(
                    f"{fit.measures[key]:.{decimals}f}" if np.isfinite(fit.measures.get(key, np.nan)) else ""
                    for fit in fits
                ),
            ]
    yield ["Errors", *(fit.covariance.name for fit in fits)]


def _remarks(fits: Sequence[Fit]) -> Iterator[str]:
    yield "Standard errors in brackets. * p < 0.05, ** p < 0.01, *** p < 0.001."
    for number, fit in enumerate(fits, 1):
        weights = fit.model.counting
        if said := [*([f"{'has' if fit.model.survey_weights else 'is'} {weights}"] if weights else []), *fit.remarks()]:
            yield f"Model {number} {listed(said)}."
    yield from filter(None, dict.fromkeys(fit.table_note for fit in fits))
    if len({fit.nobs for fit in fits}) > 1:
        yield "The models use different rows."


def _cells(fit: Fit, own: Parameters) -> dict[str, tuple[str, str]]:
    cells, names = {}, own.full_names
    for term, span in (own.terms or {(): range(len(names))}).items():
        if curves := [curve for curve in curves_of(fit.design) if curve.term == term]:
            edf = sum(curve.edf(fit.solution) for curve in curves)
            cells[term_label(term)] = f"curve{_stars(curve_test(fit, curves).p)}", f"({edf:.1f} df)"
            continue
        if len(span) > _MOST_IN_A_TERM:
            cells[own.prefix + term_label(term) if term else own.heading] = (f"{len(span):,} coefficients", "")
            continue
        found = fit.covariance.table(own.estimates[span], 0.05)
        for row, at in enumerate(span):
            value, se = found["estimate"][row], found["se"][row]
            stars = _stars(found["p"][row]) if "p" in found else ""
            estimate = "aliased" if np.isnan(value) else figure(value, se) + stars
            cells[names[at]] = estimate, provided(not np.isnan(se), f"({figure(se)})")
    return cells


def _stars(p: float) -> str:
    return "*" * sum(bool(p < bar) for bar in (0.05, 0.01, 0.001))
