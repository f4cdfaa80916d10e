"""The elastic net's options, and its fit: the path, the choice of penalty, and what held-out rows show."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, cast

import numpy as np

from leastwise.contract.model import Fitted
from leastwise.design.chunks import MOST_HELD_CELLS
from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned, learn
from leastwise.design.masking import Mask
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows
from leastwise.design.structure import structure_of
from leastwise.engine.families import LINEAR, Family
from leastwise.engine.solution import Solution
from leastwise.errors import ConstantOutcomeError, LeastwiseError, Note, require_seed
from leastwise.formula import Expression, Formula
from leastwise.formula.parser import with_every_level
from leastwise.inference.folds import Folds
from leastwise.models.generalised.by_family import ByFamily
from leastwise.models.generalised.glm import Glm
from leastwise.models.penalised.net_fit import PenalisedFit
from leastwise.models.penalised.path import PenaltyPath, follow
from leastwise.models.penalised.training import FromRows, FromSums, Standard, Training
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.parallel import merge_all, one_blas_thread
from leastwise.sources import Source
from leastwise.uncertainty.observed_errors import ERRORS_SEEN, error_quantiles
from leastwise.uncertainty.selected import Withheld
from leastwise.wording import listed

PenalisedFamily = Literal["gaussian", "binomial", "poisson"]
_NO_ERRORS = "It gives no standard errors. To keep dependent rows in one fold, give cluster."
_MOST_FOLDS, _MOST_DIRECTIONS, _MOST_SUMS = 100, 300, 60_000_000


@dataclass(frozen=True)
class Lasso(ByFamily, name="lasso"):
    fit_type = PenalisedFit
    refuses = dict.fromkeys(("cov", "lags"), _NO_ERRORS)
    advice = {
        "spread": "Transform the outcome, or give weights for the rows' precision.",
        "independence": "Name the groups, or stretches of time, in cluster=, so that validation holds them out whole.",
    }

    penalty: float | None = None
    l1_ratio: float = 1.0
    folds: int | str = 10
    seed: int = 0

    def validate(self) -> None:
        super().validate()
        if self.penalty is not None and not (_is_number(self.penalty) and 0 < self.penalty < math.inf):
            raise LeastwiseError(
                f"penalty must be a number above 0, not {self.penalty!r}. Leave it out for cross-validation to choose; "
                "for no penalty, use ols or glm."
            )
        if not (_is_number(self.l1_ratio) and 0 <= self.l1_ratio <= 1):
            raise LeastwiseError(f"l1_ratio must lie from 0 (ridge) to 1 (lasso), not {self.l1_ratio!r}.")
        if not isinstance(self.folds, str) and not (
            isinstance(self.folds, int | np.integer) and 2 <= self.folds <= _MOST_FOLDS
        ):
            raise LeastwiseError(
                f"folds must be a count from 2 to {_MOST_FOLDS}, or a column's name, not {self.folds!r}."
            )
        require_seed(self.seed)
        if len(self.clusters) + isinstance(self.folds, str) > 1:
            raise LeastwiseError("One column decides the folds. Give one cluster, or else name a column in folds.")

    @property
    def named_columns(self) -> dict[str, str]:
        return super().named_columns | ({"folds": self.folds} if isinstance(self.folds, str) else {})

    def prepared(self, formula: Formula) -> Formula:
        if () not in formula.terms:
            raise LeastwiseError(f"{self.name} needs its intercept, which is never penalised. Remove the 0 or the - 1.")
        return with_every_level(super().prepared(_without_codings(formula)))

    def mask(self, formula: Formula) -> Mask:
        mask = super().mask(formula)
        return replace(mask, required=(*mask.required, self.folds)) if isinstance(self.folds, str) else mask

    def plain(self) -> Self:
        return self

    def dealt(self, source: Source, mask: Mask, salt: int = 0) -> Folds:
        if not isinstance(self.folds, str):
            return Folds(None, int(self.folds), int(self.seed) + salt, next(iter(self.clusters), None)).for_copies(
                source, mask
            )
        if (count := len(source.categorical[self.folds].levels)) > _MOST_FOLDS:
            raise LeastwiseError(
                f"{self.folds} makes {count:,} folds, and the limit is {_MOST_FOLDS}. Give it as cluster."
            )
        return Folds(self.folds, count, 0)

    def by_sums(self, columns: int, source: Source, folds: Folds) -> bool:
        """Whether each fold's cross-products serve better than its rows."""
        is_tall = source.size >= 2 * columns or source.size * columns > MOST_HELD_CELLS
        return self.family == "gaussian" and is_tall and folds.count * columns**2 <= _MOST_SUMS

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        folds, model, ordinary = self.dealt(source, mask), self, self.ordinary
        options: dict[str, Any] = {"eliminate": False, "uncentred": _in_products(formula, source), "may_saturate": True}
        if isinstance(ordinary, Glm):
            ordinary, learned = ordinary.learned(formula, source, mask, **options)
            model = replace(self, event=getattr(ordinary, "event", None))
        else:
            columns = len(formula.terms) + sum(
                len(own.levels) for name, own in source.categorical.items() if name in formula.predictors
            )
            options |= {"split": folds.split} if self.by_sums(columns, source, folds) else {}
            learned = learn(source, formula, mask, **options)
        standard, path, numbers = model.path(learned.frame, learned.gram, learned.parts, folds)
        return model._described(learned, standard, path, folds, numbers), learned.frame

    def path(
        self, frame: ModelFrame, gram: Gram, parts: Mapping[int, Moments], folds: Folds
    ) -> tuple[Standard, PenaltyPath, list[int]]:
        """Also gives the folds that had rows. `parts` are the sums by fold, if there are several."""
        design, family, standard = frame.design, self.family_for(frame.design.formula), Standard.of(frame.design, gram)
        if not len(standard.columns):
            raise LeastwiseError(f"{self.name} needs a predictor that varies. Add one to the formula.")
        raw, one, y, offset = rounded(gram.raw), design.structure.one, design.structure.outcome, design.structure.offset
        level, training = raw[one, y] / raw[one, one], cast(Training, None)
        if family.is_linear and raw[y, y] - raw[one, y] * level <= 1e-14 * raw[y, y]:
            raise ConstantOutcomeError(
                f"The outcome {design.formula.outcome.label} is constant in the rows used. Check it."
            )
        if not family.is_linear:  # The sums are of the outcome less any offset.
            shift = 0.0 if offset is None else raw[one, offset] / raw[one, one]
            level = float(family.link.of(np.clip(level + shift, 1e-9, family.distribution.support[1] - 1e-9))) - shift
        if len(parts) > 1:
            training = FromSums(design, parts, numbers := folds.held_out(parts), standard)
        else:
            training = FromRows(frame, family, folds, standard, may_turn=not self.l1_ratio)
            numbers = training.folds
        with one_blas_thread():
            return standard, follow(training, level, float(self.l1_ratio), self.penalty), numbers

    def family_for(self, formula: Formula) -> Family:
        ordinary = self.ordinary
        return ordinary.family_for(formula) if isinstance(ordinary, Glm) else LINEAR

    def _described(
        self, learned: Learned, standard: Standard, path: PenaltyPath, folds: Folds, numbers: list[int]
    ) -> PenalisedFit:
        frame, design, family = learned.frame, learned.frame.design, self.family_for(learned.frame.design.formula)
        best, weight = path.best, float(rounded(learned.gram.raw)[design.structure.one, design.structure.one])
        # Each fold is scored at the penalty that the other folds choose, so that the choice does not flatter it.
        chosen = (path.held_out.sum(axis=1, keepdims=True) - path.held_out).argmin(axis=0)
        chosen, each = chosen if self.penalty is None else np.full(len(numbers), best), np.arange(len(numbers))
        held_out = path.held_out[chosen, each].sum() / path.fold_weights.sum()
        by_fold = standard.working(design, path.coefficients[chosen, each + 1])
        errors, scatter = _held_out_errors(frame, family, folds, dict(zip(numbers, by_fold.T)))
        measures = {
            "penalty": float(path.penalties[best]),
            "l1_ratio": float(self.l1_ratio),
            "df_model": int(np.count_nonzero(path.coefficients[best, 0, :-1])),
            "deviance": path.deviances[best] * weight,
            "null_deviance": path.null_deviance * weight,
            "rsquared" if family.is_linear else "prsquared": 1 - path.deviances[best] / path.null_deviance,
            "held_out_share": 1 - held_out / path.null_deviance,
            "held_out_scatter": scatter,
            "folds": len(numbers),
        }
        if isinstance(ordinary := self.ordinary, Glm):
            measures |= ordinary.outcome_measures(learned.sums)
        notes = _notes(self, path, design, standard)
        return PenalisedFit.of(
            learned,
            [solution_at(design, learned.gram, standard, path.coefficients[best, 0], learned.nobs)],
            notes,
            model=self,
            covariance=Withheld("none", math.inf, math.nan),
            gram=Gram(np.zeros((0, 0))),
            measures=measures,
            penalties=np.array([path.penalties, path.errors, path.error_spreads]),
            slopes_by_penalty=standard.working(design, path.coefficients[:, 0]),
            spreads=np.bincount(standard.columns, standard.spreads, len(design.columns)),
            errors=errors,
        )

    def refitted(self, frame: ModelFrame) -> Solution:
        """To some of the rows, with the penalty chosen again among those alone."""
        folds = self.dealt(frame.source, frame.mask, salt=1)
        by_sums = self.by_sums(len(frame.design.columns), frame.source, folds)
        parts = frame.reduce(
            lambda rows: {
                at: Moments.for_least_squares(own) for at, own in (folds.split(rows) if by_sums else [(0, rows)])
            }
        )
        gram = merge_all(parts.values()).gram(frame.design)
        standard, path, _ = self.path(frame, gram, parts, folds)
        return solution_at(frame.design, gram, standard, path.coefficients[path.best, 0], 0)


@dataclass(frozen=True)
class Ridge(Lasso, name="ridge"):
    refuses = {**Lasso.refuses, "l1_ratio": "For the elastic net, use lasso with an l1_ratio between 0 and 1."}

    l1_ratio: float = 0.0


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _without_codings(formula: Formula) -> Formula:
    if coded := [variable.label for variable in formula.variables if variable.sum_coded]:
        raise LeastwiseError(f"Under a penalty every level has a column, so {coded[0]} has no meaning. Drop the Sum.")
    return formula


def _in_products(formula: Formula, source: Source) -> set[Expression]:
    """The penalty is on the columns as they are written, and centring these atoms would change those."""
    structure = structure_of(formula, frozenset(source.numbers))
    products = [
        structure.features[feature]
        for part in structure.parts
        for feature in part.features.values()
        if part.full or sum(power for _, power in structure.features[feature]) > 1
    ]
    return {structure.atoms[atom] for monomial in products for atom, _ in monomial}


def solution_at(design: Design, gram: Gram, standard: Standard, coefficients: Array, nobs: int) -> Solution:
    """Its directions are those of least squares on the columns in use, where the rows are enough for that.

    They give no errors, but let the checks look past the shrinkage, and tell which new rows are unlike the fitted ones.
    """
    table, used = standard.working(design, coefficients[None]), np.flatnonzero(coefficients[:-1])
    used = used if len(used) < min(nobs / 3, _MOST_DIRECTIONS) else used[:0]
    units = np.zeros((len(used) + 1, len(coefficients)))
    units[np.arange(len(units)), np.append(used, -1)] = 1
    columns = standard.working(design, units)
    raw = design.to_raw(columns)
    rows = np.flatnonzero(raw.any(axis=1))
    sizes, axes = np.linalg.eigh(raw[rows].T @ rounded(gram.raw)[np.ix_(rows, rows)] @ raw[rows])
    real = sizes > 1e-9 * sizes[-1]
    return Solution(
        design, np.hstack([table, columns @ (axes[:, real] / np.sqrt(sizes[real]))]), np.ones(len(table), bool)
    )


def _held_out_errors(frame: ModelFrame, family: Family, folds: Folds, fits: Mapping[int, Array]) -> tuple[Array, float]:
    """Their quantiles at a precision of 1, and the mean square of Pearson's residuals."""
    design, places = frame.design, np.zeros(folds.count + 1, np.intp)
    places[list(fits)] = np.arange(len(fits))
    raw = np.hstack([design.with_offset(design.to_raw(own[:, None])) for own in fits.values()])

    def work(rows: Rows) -> list[Array]:
        rows, numbers = folds.dealt(rows)
        _, weight, score = family.weights(rows.outcome, rows.times(raw)[places[numbers], np.arange(rows.size)])
        pearson = (
            score
            * np.sqrt(rows.ones if (own := rows.product("precision", "trials")) is None else own)
            / np.sqrt(weight)
        )
        return [np.array([pearson, rows.ones if (counts := rows.product("survey", "copies")) is None else counts])]

    errors, counts = np.hstack(frame.spaced(ERRORS_SEEN // 2, work) or frame.reduce(work))
    return error_quantiles(errors, counts), float(np.average(np.square(errors), weights=counts))


def _notes(model: Lasso, path: PenaltyPath, design: Design, standard: Standard) -> Iterator[Note]:
    if constant := [
        design.columns[at].name for at in np.setdiff1d(np.arange(1, len(design.columns)), standard.columns)
    ]:
        yield Note(f"Constant in these rows, and so set to 0: {listed(constant)}.")
    if model.freq_weights and not model.clusters and not isinstance(model.folds, str):
        cause = "Each counted copy is dealt to a fold by itself, as a separate observation"
        yield Note(f"{cause}. If they are repeats of one observation, they give each other away: use survey_weights.")
    if not path.coefficients[path.best, 0, :-1].any():
        cause = "No predictor helps to predict held-out rows" if model.penalty is None else "The penalty is very large"
        yield Note(f"{cause}, so every slope is 0.", serious=True)
