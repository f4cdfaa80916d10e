"""Find a formula that takes a missed pattern in, by refitting the sample."""

from collections.abc import Iterator

from leastwise.diagnostics.findings import VERDICTS
from leastwise.diagnostics.patterns import Residuals
from leastwise.diagnostics.scatter import shape_of, spread_of
from leastwise.diagnostics.suspects import Suspect, worst_suspect
from leastwise.formula import Formula, Variable, parse, written
from leastwise.models.fit import Fit

_MAX_REFITS = 14


def logged_outcome(fit: Fit) -> Variable | None:
    """The outcome's log, if it has one that is not nearly a straight line."""
    outcome = fit.design.formula.outcome
    if fit.model == "logit" or outcome.expression.kind != "column":
        return None
    low, high = fit.ranges[outcome.columns[0]]
    return parse(f"log({written(outcome)}) ~ 1").outcome if 0 < 3 * low < high else None


def settling_formula(residuals: Residuals, suspect: Suspect) -> str | None:
    """The smallest formula whose refit gets a better verdict. If a remedy uncovers another fault, mend that too."""
    fit, bar, refits = residuals.sample.fit, VERDICTS.index(suspect.verdict), 0
    formula, aliased = fit.design.formula, (~fit.solution.kept).sum()
    while refits < _MAX_REFITS:
        settled, uncovered = list[tuple[int, int, str]](), list[tuple[Formula, Suspect]]()
        for text in _remedies(fit, formula, suspect):
            refits += 1
            if not (other := residuals.refitted(text)) or (~other.sample.fit.solution.kept).sum() > aliased:
                continue
            if settled and other.sample.fit.solution.rank > min(settled)[0]:
                break
            left = worst_suspect(other)
            if left is None or VERDICTS.index(left.verdict) > bar:
                settled.append(
                    (other.sample.fit.solution.rank, -VERDICTS.index(left.verdict if left else "fine"), text)
                )
            elif left.texts != suspect.texts:
                uncovered.append((other.sample.fit.design.formula, left))
        if settled or not uncovered:
            return min(settled)[2] if settled else None
        formula, suspect = uncovered[0]
    return None


def _remedies(fit: Fit, formula: Formula, suspect: Suspect) -> Iterator[str]:
    """Formulas to try, the simplest first."""
    text, powers = formula.rewritten(), list[str]()
    if suspect.kind == "intercept":
        yield formula.rewritten(((), *formula.terms))
    elif suspect.kind != "curve":
        yield f"{text} + {':'.join(suspect.texts)}"
    else:
        (x,) = suspect.regressors
        powers = [f"I({x.text} ** {k})" for k in range(x.degree + 1, min(x.degree + 6, x.distinct))]
        yield f"{text} + {powers[0]}"
        uses = [variable for variable in formula.variables if variable.columns == x.columns]
        if len(uses) == 1 and uses[0].kind == "auto" and fit.ranges[x.columns[0]][0] > 0:
            log = parse(f"{written(formula.outcome)} ~ log({x.text})").variables[0]
            yield formula.rewritten(tuple(tuple(log if v == uses[0] else v for v in term) for term in formula.terms))
    if formula.outcome == fit.design.formula.outcome and (logged := logged_outcome(fit)):
        yield formula.rewritten(outcome=logged)
    for count in range(2, len(powers) + 1):
        yield " + ".join([text, *powers[:count]])


def log_that_settles(residuals: Residuals) -> str | None:
    """The formula with a logged outcome, if that leaves no fault in shape, spread or normality."""
    fit = residuals.sample.fit
    if not (logged := logged_outcome(fit)):
        return None
    if not (other := residuals.refitted(text := fit.design.formula.rewritten(outcome=logged))):
        return None
    suspect, spread = worst_suspect(other), spread_of(other, other.values)
    return None if "matters" in (suspect and suspect.verdict, spread.verdict, shape_of(spread.evened).verdict) else text
