"""Find a formula that takes a missed pattern in, by refitting the sample."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from leastwise.contract.fit import Fit
from leastwise.diagnostics.findings import VERDICTS, Verdict
from leastwise.diagnostics.patterns import Residuals
from leastwise.diagnostics.scatter import shape_of, spread_of
from leastwise.diagnostics.suspects import Suspect, worst_suspect
from leastwise.formula import Formula, Variable, parse, written

_MOST_ROUNDS = 4


def logged_outcome(fit: Fit) -> Variable | None:
    """The outcome's log, if it has one that is not nearly a straight line."""
    outcome = fit.design.formula.outcome
    if "normality" not in fit.checks or fit.design.formula.offset or outcome.expression.kind != "column":
        return None
    low, high = fit.ranges[outcome.columns[0]]
    return parse(f"log({written(outcome)}) ~ 1").outcome if 0 < 3 * low < high else None


class _Trial(NamedTuple):
    """A remedy, refitted."""

    bic: float  # On the scale of the fit's own outcome.
    formula: Formula
    left: Suspect | None

    def settles(self, verdict: Verdict) -> bool:
        return self.left is None or VERDICTS.index(self.left.verdict) > VERDICTS.index(verdict)

    def moves_on_from(self, suspect: Suspect) -> bool:
        return self.left is None or self.left.columns != suspect.columns


def settling_formula(residuals: Residuals, suspect: Suspect) -> tuple[str, bool] | None:
    """A formula that takes the pattern in, and whether its refit gets a better verdict.

    Where a remedy uncovers another fault, that is mended too, for a few rounds.
    """
    formula, first, bar = residuals.sample.fit.design.formula, None, suspect.verdict
    for _ in range(_MOST_ROUNDS):
        trials: list[_Trial] = []
        for texts in _remedies(residuals.sample.fit, formula, suspect):
            tried = filter(None, (_tried(residuals, text) for text in texts))
            if trials := [trial for trial in tried if trial.settles(bar) or trial.moves_on_from(suspect)]:
                break
        if not trials:
            break
        best = min(trials, key=lambda trial: (not trial.settles(bar), trial.bic))
        if best.left is None or best.settles(bar):
            return best.formula.text, True
        formula, suspect, first = best.formula, best.left, first or best.formula.text
    return (first, False) if first else None


def _tried(residuals: Residuals, text: str) -> _Trial | None:
    fit, other = residuals.sample.fit, residuals.refitted(text)
    if other is None or (~other.sample.fit.solution.kept).sum() > (~fit.solution.kept).sum():
        return None
    refit = other.sample.fit
    formula, bic = refit.design.formula, refit.measures.get("bic", math.nan)
    if math.isnan(bic):  # There is no true likelihood, as under survey weights.
        misfit = (
            refit.nobs * math.log(refit.deviance or 1e-300)
            if refit.estimates_dispersion
            else refit.deviance / fit.scatter
        )
        bic = misfit + math.log(refit.nobs) * refit.solution.freedom
    if formula.outcome != fit.design.formula.outcome:
        bic += 2 * other.sample.rows.evaluated(formula.outcome.expression).sum()  # The log's Jacobian.
    return _Trial(bic, formula, worst_suspect(other, len(fit.solutions)))


def _remedies(fit: Fit, formula: Formula, suspect: Suspect) -> Iterator[list[str]]:
    """Sets of formulas to try in turn: first the simple ones, and then ever freer splines."""
    simple, splines = list[str](), list[str]()
    if suspect.kind == "intercept":
        simple.append(formula.rewritten(((), *formula.terms)))
    elif suspect.kind != "curve":
        simple.append(formula.rewritten(more=[":".join(suspect.texts)]))
    else:
        (x,) = suspect.regressors
        uses = [variable for variable in formula.variables if variable.columns == x.columns]
        if x.degree == 1 and not x.spline:
            simple.append(formula.rewritten(more=[f"I({x.text} ** 2)"]))
        if len(uses) == 1 and uses[0].kind == "auto" and fit.ranges[x.columns[0]][0] > 0:
            simple.append(_replacing(formula, uses, f"log({x.text})"))
        numbers = [variable for variable in uses if variable.kind != "factor"]
        least = max(map(formula.size_of, numbers), default=1)
        splines = [f"ns({x.text}, {df})" for df in (3, 4, 6, 8) if least < df < x.distinct] or [f"ns({x.text}, 2)"]
        crossed = any(len(term) > 1 for term in formula.terms if {*term} & {*numbers})
        if "smooths" in fit.model.takes and not crossed and x.distinct > 6:
            splines.insert(0, f"s({x.text})")
        splines = [_replacing(formula, numbers, text) for text in splines]
    if formula.outcome == fit.design.formula.outcome and (logged := logged_outcome(fit)):
        simple.append(formula.rewritten(outcome=logged))
    yield simple
    yield from ([text] for text in splines)


def _replacing(formula: Formula, old: Sequence[Variable], text: str) -> str:
    """The formula with one variable in the place of some others."""
    new = parse(f"{written(formula.outcome)} ~ {text}").variables[0]
    terms = (tuple(dict.fromkeys(new if variable in old else variable for variable in term)) for term in formula.terms)
    return formula.rewritten(tuple({frozenset(term): term for term in terms}.values()))


def log_that_settles(residuals: Residuals) -> str | None:
    """The formula with a logged outcome, if that leaves no fault in shape, spread or normality."""
    fit = residuals.sample.fit
    if not (logged := logged_outcome(fit)):
        return None
    if not (other := residuals.refitted(text := fit.design.formula.rewritten(outcome=logged))):
        return None
    suspect, spread = worst_suspect(other), spread_of(other, other.values)
    return None if "matters" in (suspect and suspect.verdict, spread.verdict, shape_of(spread.evened).verdict) else text
