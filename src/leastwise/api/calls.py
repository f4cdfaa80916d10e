"""The calls that fit a model. Each passes its arguments on as they are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from leastwise.contract.fitting import fit_table
from leastwise.contract.model import create
from leastwise.engine.links import LinkName
from leastwise.errors import LeastwiseError, announce
from leastwise.models.bayes import BayesianResult, Normal
from leastwise.models.generalised.binomial import LogisticResult
from leastwise.models.generalised.glm import FamilyName
from leastwise.models.generalised.glm_fit import GeneralisedResult
from leastwise.models.generalised.negbin import NegativeBinomialResult
from leastwise.models.multinomial import MultinomialResult
from leastwise.models.ols import LinearResult
from leastwise.models.ordinal import OrdinalResult
from leastwise.present.text import Naming
from leastwise.results.reproduction import command_for
from leastwise.results.result import Result, result_of
from leastwise.sources import open_table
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
    chosen, table = create(model, options), open_table(data)
    given = Naming(_texts_by_column("units", units), _texts_by_column("labels", labels))
    ((fitted, frame),) = fit_table(chosen, [formula], table, exclude)
    used, scan = fitted.design.formula.columns, frame.source.scan
    if unused := [name for name in (*given.units, *given.labels) if name not in used]:
        table.names([*used, *unused])  # Refuses a misspelt column.
    naming = Naming({**scan.units, **given.units}, {**scan.labels, **given.labels})
    announce(fitted.notes)
    return result_of(fitted, frame, naming, command_for(fitted, frame, data, given))


def _texts_by_column(option: str, texts: Any) -> Mapping[str, str]:
    if texts is None:
        return {}
    if not isinstance(texts, Mapping) or not all(isinstance(text, str) for text in (*texts, *texts.values())):
        raise LeastwiseError(f'{option} maps column names to text, as in {option}={{"mass": "kg"}}.')
    return texts


def ols(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    freq_weights: str | None = None,
    survey_weights: str | None = None,
    cov: CovName | None = None,
    lags: int | None = None,
    cluster: str | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> LinearResult:
    """Fit by least squares.

    `data` is a path, a list of paths, a pandas, Polars or Dask frame, an Arrow stream or a dict of columns.
    `weights` are precisions, `freq_weights` count identical rows, and `survey_weights` say how many in a population
    each row stands for. They and `cluster` name columns. `cov` is "classical", "HC0" to "HC3", or "HAC" with `lags`.
    `exclude` lists rows by their label in a pandas frame, and otherwise by position from 0.
    """
    return cast(LinearResult, fit("ols", **locals()))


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
    cluster: str | None = None,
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
    cluster: str | None = None,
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
    cluster: str | None = None,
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
    cluster: str | None = None,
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
    cluster: str | None = None,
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
    cluster: str | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> MultinomialResult:
    """Fit unordered outcomes, each against `reference`, which is otherwise the first."""
    return cast(MultinomialResult, fit("multinomial", **locals()))


def bayes(
    formula: str,
    data: Any,
    *,
    priors: Mapping[str, Normal] | None = None,
    freq_weights: str | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> BayesianResult:
    """Fit a Bayesian linear regression. `priors` maps coefficient names to `Normal`; the rest get weak defaults."""
    return cast(BayesianResult, fit("bayes", **locals()))
