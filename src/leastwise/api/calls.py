"""The calls that fit a model. Each passes its arguments on as they are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, cast

from leastwise.api.arrays_given import from_arrays
from leastwise.api.per_group.group_fits import fit_groups
from leastwise.api.per_group.group_result import PerGroupResult
from leastwise.contract.fitting import fit_table, prepare
from leastwise.contract.model import create
from leastwise.engine.links import LinkName
from leastwise.errors import LeastwiseError, announce
from leastwise.models.bayesian.bayes import Normal
from leastwise.models.generalised.binomial import LogisticResult
from leastwise.models.generalised.glm import FamilyName
from leastwise.models.generalised.glm_fit import GeneralisedResult
from leastwise.models.generalised.negbin import NegativeBinomialResult
from leastwise.models.iv import InstrumentedResult
from leastwise.models.mixed.mixed_model import MixedFamily
from leastwise.models.mixed.mixed_result import MixedResult
from leastwise.models.multinomial import MultinomialResult
from leastwise.models.ols import LinearResult
from leastwise.models.ordinal import OrdinalResult
from leastwise.models.penalised.net import PenalisedFamily
from leastwise.models.penalised.net_fit import PenalisedResult
from leastwise.models.robust.huber import HuberResult
from leastwise.models.robust.quantile import QuantileResult
from leastwise.present.text import Naming
from leastwise.results.reproduction import command_for
from leastwise.results.result import Result, result_of
from leastwise.sources import Source, open_table
from leastwise.uncertainty.sandwich import CovName


def fit(
    model: str,
    formula: str,
    data: Any,
    *,
    exclude: Any = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    **options: Any,
) -> Result:
    """Fit the model whose call has this name, such as "ols", with that call's options."""
    if not isinstance(formula, str) and hasattr(formula, "shape") and hasattr(data, "shape"):
        raise LeastwiseError(
            "The formula comes first, as text. For arrays, write lw.ols(X=X, y=y). It adds the intercept."
        )
    chosen, table = create(model, options), open_table(data)
    given = Naming(_texts_by_column("units", units), _texts_by_column("labels", labels))
    ((fitted, frame),) = fit_table(chosen, [formula], table, exclude)
    naming = _with_stated(given, frame.source, fitted.design.formula.columns)
    announce(fitted.notes)
    return result_of(fitted, frame, naming, command_for(fitted, frame, data, given))


def per_group(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    model: str = "ols",
    exclude: Any = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    **options: Any,
) -> PerGroupResult:
    """Fit `model` within each group of the column or columns `by`, with that call's options.

    A group that cannot be fitted is listed in `failed`, and stops nothing.
    """
    keys = tuple(dict.fromkeys(by)) if isinstance(by, list | tuple) else (by,)
    if not keys or not all(isinstance(name, str) and name for name in keys):
        raise LeastwiseError('by takes the name of a column, or a list of them, as in by="store".')
    chosen, given = create(model, options), Naming(_texts_by_column("units", units), _texts_by_column("labels", labels))
    (parsed,), source, excluded = prepare(chosen, [formula], open_table(data), exclude, cast(tuple[str, ...], keys))
    if shared := {*keys} & {*parsed.columns}:
        raise LeastwiseError(f"{min(shared)} names the groups, so it is constant in each. Remove it from the formula.")
    fits, rows = fit_groups(chosen, parsed, source, excluded, cast(tuple[str, ...], keys))
    announce(fits.notes)
    return PerGroupResult(fits, rows, _with_stated(given, source, parsed.columns))


def _with_stated(given: Naming, source: Source, used: Sequence[str]) -> Naming:
    """With the units and labels that the data itself states."""
    if unused := [name for name in (*given.units, *given.labels) if name not in used]:
        source.table.names([*used, *unused])  # Refuses a misspelt column.
    return Naming({**source.scan.units, **given.units}, {**source.scan.labels, **given.labels})


def _texts_by_column(option: str, texts: Any) -> Mapping[str, str]:
    if texts is None:
        return {}
    if not isinstance(texts, Mapping) or not all(isinstance(text, str) for text in (*texts, *texts.values())):
        raise LeastwiseError(f'{option} maps column names to text, as in {option}={{"mass": "kg"}}.')
    return texts


def ols(
    formula: str | None = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    survey_weights: Any = None,
    cov: CovName | None = None,
    lags: int | None = None,
    cluster: Any = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> LinearResult:
    """Fit by least squares.

    `data` is a path, a list of paths, a pandas, Polars or Dask frame, an Arrow stream or a dict of columns.
    `weights` are precisions, `freq_weights` count identical rows, and `survey_weights` say how many in a population
    each row stands for. They name columns. `cov` is "classical", "HC0" to "HC3", or "HAC" with `lags`. `cluster` names
    one column or two, and `cov` is then "CR1" or "CR2", or chosen for you. Factors after a `|` are absorbed.
    `gaps="fill"` keeps rows that lack a predictor, `rare` merges levels of fewer rows than that, and `reference` maps
    factors to their reference levels.
    `exclude` lists rows by their label in a pandas frame, and otherwise by position from 0.

    In place of a formula and data, `X` and `y` take arrays. The columns are x0, x1 and so on, an intercept is added,
    and weights and clusters may then be arrays too.
    """
    return cast(LinearResult, fit("ols", **from_arrays(**locals())))


def logit(
    formula: str,
    data: Any,
    *,
    event: object = None,
    firth: bool | None = None,
    trials: str | None = None,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    lags: int | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> LogisticResult:
    """Fit a logistic regression. The other options are as for `ols`, except that `weights` is refused as ambiguous.

    It models the second of 0/1, false/true or no/yes; any other pair needs `event`. With `trials`, the outcome counts
    the events among them. `firth` penalises the likelihood, which gives finite estimates under separation.
    """
    return cast(LogisticResult, fit("logit", **locals()))


def glm(
    formula: str,
    data: Any,
    family: FamilyName,
    *,
    link: LinkName | None = None,
    trials: str | None = None,
    exposure: str | None = None,
    event: object = None,
    firth: bool | None = None,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    lags: int | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Any:
    """Fit a generalised linear model. The result is that of `ols`, `logit` or `negbin` where the model is theirs.

    The errors of counts, and of k out of n, allow for overdispersion unless `cov` is given.
    """
    return fit("glm", **locals())


def poisson(
    formula: str,
    data: Any,
    *,
    exposure: str | None = None,
    link: LinkName | None = None,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    lags: int | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> GeneralisedResult:
    """Fit counts, rates, or any amount that is not negative. `exposure` names the column that a rate is per unit of.

    The errors allow for overdispersion unless `cov` is given.
    """
    return cast(GeneralisedResult, fit("poisson", **locals()))


def negbin(
    formula: str,
    data: Any,
    *,
    exposure: str | None = None,
    link: LinkName | None = None,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    lags: int | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> NegativeBinomialResult:
    """Fit counts whose variance is their mean plus its square over `theta`. The options are as for `poisson`."""
    return cast(NegativeBinomialResult, fit("negbin", **locals()))


def ordinal(
    formula: str,
    data: Any,
    *,
    order: Sequence[Any] | None = None,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> OrdinalResult:
    """Fit ordered outcomes by proportional odds. Text with no declared order needs `order`, from lowest to highest."""
    return cast(OrdinalResult, fit("ordinal", **locals()))


def multinomial(
    formula: str,
    data: Any,
    *,
    reference: object = None,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> MultinomialResult:
    """Fit unordered outcomes, each against `reference`, which is otherwise the first."""
    return cast(MultinomialResult, fit("multinomial", **locals()))


def mixed(
    formula: str,
    data: Any,
    family: MixedFamily = "gaussian",
    *,
    reml: bool = True,
    points: int | None = None,
    event: object = None,
    trials: str | None = None,
    exposure: str | None = None,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> MixedResult:
    """Fit a model with random terms, such as `y ~ x + (1 + x | subject)`.

    The gaussian family is fitted by REML unless `reml` is false. The others are fitted by maximum likelihood, with as
    many `points` of quadrature as one random effect needs; `points=1` is Laplace's approximation.
    """
    return cast(MixedResult, fit("mixed", **locals()))


def iv(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    lags: int | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> InstrumentedResult:
    """Fit by two-stage least squares. In `y ~ w | x ~ z`, z is the instrument for x. The options are as for `ols`."""
    return cast(InstrumentedResult, fit("iv", **locals()))


def lasso(
    formula: str,
    data: Any,
    *,
    penalty: float | None = None,
    l1_ratio: float = 1.0,
    family: PenalisedFamily = "gaussian",
    folds: int | str = 10,
    seed: int = 0,
    event: object = None,
    trials: str | None = None,
    exposure: str | None = None,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cluster: str | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> PenalisedResult:
    """Fit with a penalty that shrinks the slopes, and sets the weak ones to 0. The columns may outnumber the rows.

    It minimises deviance / 2n + penalty · (l1_ratio · Σ|b| + (1 - l1_ratio) · Σb² / 2) on standardised columns. Without
    `penalty`, cross-validation chooses it: `folds` is a count or a column, and `cluster` keeps its groups in one fold.
    """
    return cast(PenalisedResult, fit("lasso", **locals()))


def ridge(
    formula: str,
    data: Any,
    *,
    penalty: float | None = None,
    family: PenalisedFamily = "gaussian",
    folds: int | str = 10,
    seed: int = 0,
    event: object = None,
    trials: str | None = None,
    exposure: str | None = None,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cluster: str | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> PenalisedResult:
    """Fit with a penalty that shrinks every slope and drops none. It is `lasso` with an `l1_ratio` of 0."""
    return cast(PenalisedResult, fit("ridge", **locals()))


def quantile(
    formula: str,
    data: Any,
    q: float = 0.5,
    *,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    lags: int | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> QuantileResult:
    """Fit the quantile `q` of the outcome, exactly. The errors allow for unequal spread, and `cluster` for groups."""
    return cast(QuantileResult, fit("quantile", **locals()))


def huber(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    lags: int | None = None,
    cluster: str | Sequence[str] | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> HuberResult:
    """Fit Huber's estimate, which weights down the rows that lie far from the fit. The options are as for `ols`."""
    return cast(HuberResult, fit("huber", **locals()))


def bayes(
    formula: str,
    data: Any,
    *,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    priors: Mapping[str, Normal] | None = None,
    seed: int = 0,
    event: object = None,
    trials: str | None = None,
    exposure: str | None = None,
    freq_weights: str | None = None,
    gaps: Literal["drop", "fill"] = "drop",
    rare: int | None = None,
    reference: Mapping[str, Any] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Any:
    """Fit a Bayesian regression. `priors` maps coefficient names to `Normal`; the rest get weak defaults.

    The gaussian family's posterior is exact. The others are sampled, and repeat exactly for a `seed`.
    """
    return fit("bayes", **locals())
