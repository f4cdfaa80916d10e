"""Run the checks in an order that keeps one fault from being reported under several names."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.diagnostics.calibration import calibration
from leastwise.diagnostics.collinearity import collinearity
from leastwise.diagnostics.findings import VERDICTS, Finding, Findings
from leastwise.diagnostics.independence import independence
from leastwise.diagnostics.linearity import linearity
from leastwise.diagnostics.normality import normality
from leastwise.diagnostics.outliers import far_rows, wild_rows
from leastwise.diagnostics.patterns import Residuals
from leastwise.diagnostics.sample import Examination, Sample, examine
from leastwise.diagnostics.scatter import shape_of, spread_of
from leastwise.diagnostics.spread import constant_spread
from leastwise.diagnostics.suspects import worst_suspect


@dataclass(frozen=True)
class Checked:
    findings: Findings
    examination: Examination


def check(fit: Fit, frame: ModelFrame) -> Checked:
    """Priors change no assumption, so a fit that has them is checked through that of the data alone."""
    examination = examine(fit.data_alone, frame)
    if obstacle := _obstacle(examination.sample):
        findings = [Finding(name, "unknown", obstacle) for name in fit.checks]
    elif "influence" in fit.checks:
        findings = _with_and_without_wild_rows(examination, fit, frame)
    else:
        far = far_rows(examination, frame) if "leverage" in fit.checks else None
        findings = _on_residuals((far and far.without) or examination, fit, examination.sample).findings
        findings += [far.finding] if far else []
    findings = [found for found in findings if found.name in fit.checks]
    findings += [collinearity(fit.data_alone)] if fit.checks_overlap else []
    return Checked(Findings(findings), examination)


def _obstacle(sample: Sample) -> str | None:
    """Why the residuals cannot be judged."""
    fit = sample.fit
    if fit.df_resid < 3:
        return "There are too few rows to tell."
    if not fit.dispersion > 0:
        return "The fit is perfect, so there are no errors to check."
    if (q := fit.share_below) and min(q, 1 - q) * fit.nobs < max(5, 2 * fit.solution.rank):
        return "Too few rows lie on one side of the fit to tell."
    if fit.covariance.credible:  # There is no fit of the data alone.
        return "The outcomes are separated, so the residuals show the priors rather than the model's faults."
    if (model := fit.model.unpenalised()) and not sample.refitted(fit.design.formula.rewritten(), model):
        return "The outcomes are separated, so the residuals show the penalty rather than the model's faults."
    return None


def _with_and_without_wild_rows(examination: Examination, fit: Fit, frame: ModelFrame) -> list[Finding]:
    """Wild rows are set aside before the errors are judged, unless another fault is what makes them look wild."""
    wild = wild_rows(examination, frame)
    of_the_rest = _on_residuals(wild.without or examination, fit, examination.sample)
    if not wild.without:
        return [*of_the_rest.findings, wild.finding]
    of_all = _on_residuals(examination, fit, examination.sample)
    if of_the_rest.shape.verdict == "matters" and any(
        _mends(found.shape, examination) for found in (of_the_rest, of_all)
    ):
        return [*of_all.findings, wild.excused("They fit once the missed pattern is taken in: see linearity.")]
    if of_the_rest.long_tailed:
        excused = wild.excused("They are only the far end of long-tailed errors.")
        return [*of_all.findings, wild.finding if wild.gross else excused]
    return [*of_the_rest.findings, wild.finding]


def _mends(shape: Finding, examination: Examination) -> bool:
    """Whether the formula that linearity proposes leaves no row that matters."""
    if shape.verdict != "matters" or "~" not in str(shape.fix):
        return False
    if (other := examination.sample.joined(examination.extremes).refitted(str(shape.fix))) is None:
        return False
    return wild_rows(examine(other.fit, other.frame), other.frame).finding.verdict != "matters"


class _OnResiduals(NamedTuple):
    shape: Finding
    others: list[Finding]
    long_tailed: bool = False

    @property
    def findings(self) -> list[Finding]:
        return [self.shape, *self.others]


def _on_residuals(examination: Examination, fit: Fit, whole: Sample) -> _OnResiduals:
    """A missed pattern is taken out before the errors are judged. `whole` is the sample with any wild rows in it."""
    each = [Residuals(part, next(iter(fit.clusters), None)) for part in examination.sample.parts]
    suspects = [
        (residuals, worst_suspect(residuals, len(each)) if "linearity" in fit.checks else None) for residuals in each
    ]
    residuals, suspect = min(suspects, key=lambda pair: pair[1].urgency if pair[1] else (len(VERDICTS),))
    missed = suspect.pattern if suspect and suspect.verdict != "fine" else None
    shape, order = linearity(residuals, suspect), independence(examination.neighbours, residuals, missed, fit)
    own = [*([calibration(residuals, shape)] if "calibration" in fit.checks else []), *fit.own_findings(residuals)]
    if "spread" not in fit.checks or any(found.name == "spread" for found in own):
        return _OnResiduals(shape, [order, *own])
    if missed and missed.share > 0.99:
        hidden = "The missed pattern hides the errors. Mend it first."
        return _OnResiduals(
            shape,
            [
                Finding(name, "unknown", hidden)
                for name in ("independence", "spread", "normality")
                if name in fit.checks
            ],
        )
    values = missed.residuals if missed else residuals.values
    spread = spread_of(residuals, values)
    uneven = constant_spread(residuals, spread, fit, whole)
    if order.verdict == "matters" and uneven.flags:  # Newey-West errors settle both.
        uneven = replace(uneven, fix=order.fix, flags=order.flags)
    if "normality" not in fit.checks:
        return _OnResiduals(shape, [order, uneven, *own])
    return _OnResiduals(shape, [order, uneven, normality(residuals, spread, fit), *own], shape_of(values).long_tailed)
