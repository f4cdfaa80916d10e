"""Several models' coefficients in one table, for a paper."""

import csv
import os
import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from leastwise.errors import LeastwiseError
from leastwise.formula import term_label
from leastwise.models.fit import Fit
from leastwise.present.output import inert, replacing
from leastwise.present.text import Naming, Shown, aligned, figure, html_paragraphs, html_table
from leastwise.wording import listed, printable, quoted

_MOST_IN_A_TERM = 30
_MEASURES = {"rsquared": "R²", "rsquared_adj": "Adjusted R²", "prsquared": "Pseudo-R²", "aic": "AIC"}
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a line break these would be read as its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "²": r"\textsuperscript{2}",
}


class ModelTable:
    """Prints, renders in a notebook, and saves. `rows` holds its cells, the header first."""

    def __init__(self, models: Sequence[tuple[Fit, Naming]], names: Sequence[str] | None = None) -> None:
        fits = [fit for fit, _ in models]
        if names is not None and (isinstance(names, str) or len(names) != len(fits)):
            raise LeastwiseError(f"names must be a list with one name for each of the {len(fits)} models.")
        labels = {name: label for _, naming in models for name, label in naming.labels.items()}
        cells = [_cells(fit) for fit in fits]
        outcomes = [fit.design.formula.outcome.label for fit in fits]
        self.rows = [
            ["", *(map(str, names) if names else (f"({number})" for number in range(1, len(fits) + 1)))],
            [
                "Outcome",
                *(
                    labels.get(y, y) + (f" = {f.options.event}" if f.options.event else "")
                    for y, f in zip(outcomes, fits)
                ),
            ],
        ]
        for name in dict.fromkeys(name for column in cells for name in column):
            values, errors = zip(*(column.get(name, ("", "")) for column in cells))
            self.rows += [[labels.get(name, name), *values], *[["", *errors]] * any(errors)]
        self.rows.append(["Rows", *(f"{fit.nobs:,}" for fit in fits)])
        for key, label in _MEASURES.items():
            if any(key in fit.measures for fit in fits):
                decimals = 1 if key == "aic" else 3
                self.rows.append(
                    [label, *(f"{fit.measures[key]:.{decimals}f}" if key in fit.measures else "" for fit in fits)]
                )
        self.rows.append(["Errors", *(fit.covariance.name for fit in fits)])
        self.rows = [[printable(cell) for cell in row] for row in self.rows]
        self.note = "Standard errors in brackets. * p < 0.05, ** p < 0.01, *** p < 0.001."
        for number, fit in enumerate(fits, 1):
            remarks = {
                f"is weighted by {fit.options.weights}": fit.options.weights,
                "uses Firth's penalty": fit.options.firth,
                "gives posterior means and standard deviations": fit.model == "bayes",
                "has an uncentred R²": fit.measures.get("df_model") == fit.solution.total_rank,
            }
            if said := [remark for remark, holds in remarks.items() if holds]:
                self.note += f" Model {number} {listed(said)}."
        self.note += " Logistic coefficients are log odds." * any(fit.model == "logit" for fit in fits)
        self.note += " The models use different rows." * (len({fit.nobs for fit in fits}) > 1)

    def __repr__(self) -> str:
        return "\n".join([*aligned(self.rows), self.note])

    def _repr_html_(self) -> str:
        return Shown("", html_table(self.rows) + html_paragraphs([self.note]))._repr_html_()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .docx, .tex, .html, .md or .csv, as the name says."""
        writers = {
            ".docx": self._word,
            ".tex": self._latex,
            ".html": self._html,
            ".md": self._markdown,
            ".csv": self._csv,
        }
        if (suffix := Path(path).suffix.lower()) not in writers:
            raise LeastwiseError(
                f"Cannot tell the format of {quoted(path, 200)}. End its name in {listed([*writers], 5, 'or')}."
            )
        with replacing(path) as temporary:
            writers[suffix](temporary)

    def _word(self, path: Path) -> None:
        try:
            import maketables
        except ImportError:
            raise LeastwiseError("Word tables need maketables. Install leastwise with its `tables` extra.") from None
        import pandas as pd

        header, *body = self.rows
        frame = pd.DataFrame([row[1:] for row in body], [row[0] for row in body], header[1:])
        maketables.MTable(frame, notes=self.note).make(type="docx").save(str(path))

    def _latex(self, path: Path) -> None:
        def escaped(text: str) -> str:
            return text.translate(str.maketrans(_LATEX))

        header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in self.rows)
        width = len(self.rows[0])
        note = rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {escaped(self.note)}}}"
        lines = [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", r"\hline", header, r"\hline", *body, r"\hline", note]
        path.write_text("\n".join([*lines, r"\end{tabular}", ""]), encoding="utf-8")

    def _html(self, path: Path) -> None:
        style = (
            "table{border-collapse:collapse;border-block:2px solid}th{border-bottom:1px solid}th,td{padding:.1em .8em}"
        )
        head = f'<!doctype html>\n<meta charset="utf-8">\n<title>Regression table</title>\n<style>{style}</style>\n'
        path.write_text(head + self._repr_html_() + "\n", encoding="utf-8")

    def _markdown(self, path: Path) -> None:
        def escaped(text: str) -> str:
            return re.sub(
                r"([\\`*_\[\]|$~])", r"\\\1", text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
            )

        header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in self.rows)
        rule = "| --- |" + " ---: |" * (len(self.rows[0]) - 1)
        path.write_text("\n".join([header, rule, *body, "", escaped(self.note), ""]), encoding="utf-8")

    def _csv(self, path: Path) -> None:
        """A spreadsheet would take (0.5) for minus a half, and -2.1** for a formula. So errors go in square
        brackets and stars beside them."""
        rows = [list(row) for row in self.rows]
        for above, row in zip(rows[2:], rows[3:]):
            for at in range(1, len(row)) if not row[0] else ():
                value = above[at].rstrip("*")
                above[at], row[at] = value, row[at].replace("(", "[").replace(")", "]") + above[at][len(value) :]
        rows[0] = [re.sub(r"^\((\d+)\)$", r"Model \1", cell) for cell in rows[0]]
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(
                inert(pa.array(row)).to_pylist() for row in [*rows, [self.note, *[""] * (len(rows[0]) - 1)]]
            )


def _cells(fit: Fit) -> dict[str, tuple[str, str]]:
    cells = {}
    for term, span in fit.design.terms.items():
        if len(span) > _MOST_IN_A_TERM:
            cells[term_label(term)] = (f"{len(span):,} coefficients", "")
            continue
        found = fit.covariance.table(fit.coefficients[span.start : span.stop], 0.05)
        for row, at in enumerate(span):
            value, se = found["estimate"][row], found["se"][row]
            stars = "*" * sum(bool(found["p"][row] < bar) for bar in (0.05, 0.01, 0.001)) if "p" in found else ""
            cells[fit.design.names[at]] = (
                "aliased" if value != value else figure(value, se) + stars,
                f"({figure(se)})" if se == se else "",
            )
    return cells
