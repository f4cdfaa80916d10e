"""Arguments and flags that several commands share, and their translation for the library."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from leastwise.api.public import Normal, read
from leastwise.errors import LeastwiseError
from leastwise.formula import parse
from leastwise.formula.tokens import split_assignment
from leastwise.wording import quoted

Data = Annotated[str, Argument(help="A file, a folder of Parquet files, or - for standard input.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print strict JSON.")]
Alpha = Annotated[float, Option(help="0.05 gives 95% intervals.")]


def _reading(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Reading the data", show_default=False)


def _fitting(text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel="The model", show_default=False)


def reader(
    sheet: Annotated[str | None, _reading("The workbook's sheet.")] = None,
    encoding: Annotated[str | None, _reading("Such as utf-8 or cp1252.")] = None,
    delimiter: Annotated[str | None, _reading("One character, or tab.")] = None,
    decimal: Annotated[str | None, _reading("The decimal mark: . or ,")] = None,
    dayfirst: Annotated[bool | None, _reading("How to read 01/02/2024.", "--dayfirst/--monthfirst")] = None,
    header: Annotated[int | None, _reading("The header's line, from 1.")] = None,
    start: Annotated[int | None, _reading("The first line of data, from 1.")] = None,
    totals: Annotated[bool | None, _reading("Whether the last row holds totals.", "--totals/--no-totals")] = None,
    missing: Annotated[
        list[str] | None, _reading("A word for a missing value; repeat it. Replaces the usual ones.")
    ] = None,
    missing_in: Annotated[
        list[str] | None, _reading("The same for one column, as COLUMN=WORD or, for none, COLUMN=.")
    ] = None,
    scheduler: Annotated[str | None, _reading("The address of a Dask cluster to read the file on.")] = None,
) -> Callable[[Any], Any]:
    options = dict(locals())
    del options["missing_in"]
    if missing_in:
        if missing:
            raise LeastwiseError("--missing speaks for every column, and --missing-in for some. Give one of them.")
        options["missing"] = {}
        for text in missing_in:
            ((name, word),) = assignments("--missing-in", [text]).items()
            options["missing"].setdefault(name, []).append(word)
    return functools.partial(read, **options)


_FAMILIES = {"ols": None, "glm": None, "logit": "binomial", "poisson": "poisson", "negbin": "negbin"}


class Modelling(NamedTuple):
    model: str
    options: dict[str, Any]

    def for_formulas(self, *texts: str) -> "Modelling":
        """Random terms and instruments choose their own model."""
        formulas, model, options = list(map(parse, texts)), self.model, self.options
        if any(formula.random for formula in formulas) and model in _FAMILIES:
            return Modelling("mixed", options | {"family": options["family"] or _FAMILIES[model]})
        return Modelling("iv", options) if model == "ols" and any(own.instrumented for own in formulas) else self


def modelling(
    model: Annotated[
        str | None,
        _fitting(
            "ols (the default), logit, poisson, negbin, glm, ordinal, multinomial, mixed, iv, quantile, huber, "
            "lasso, ridge or bayes."
        ),
    ] = None,
    family: Annotated[str | None, _fitting("gaussian, binomial or poisson; for glm also negbin or gamma.")] = None,
    link: Annotated[str | None, _fitting("For glm: identity, log, logit, probit, cloglog or inverse.")] = None,
    trials: Annotated[str | None, _fitting("What the outcome is a count out of.", metavar="COLUMN")] = None,
    exposure: Annotated[str | None, _fitting("What a rate is per unit of.", metavar="COLUMN")] = None,
    weights: Annotated[str | None, _fitting("Each row's precision.", metavar="COLUMN")] = None,
    freq_weights: Annotated[str | None, _fitting("How many identical rows each one is.", metavar="COLUMN")] = None,
    survey_weights: Annotated[str | None, _fitting("How many each row stands for.", metavar="COLUMN")] = None,
    cov: Annotated[
        str | None, _fitting("Standard errors: classical, HC0 to HC3, HAC, or for clusters CR1 or CR2.")
    ] = None,
    lags: Annotated[int | None, _fitting("Lags for --cov HAC.")] = None,
    cluster: Annotated[
        list[str] | None, _fitting("Cluster the errors by this column; twice for two ways.", metavar="COLUMN")
    ] = None,
    reml: Annotated[bool | None, _fitting("For mixed: REML, or maximum likelihood.", "--reml/--no-reml")] = None,
    points: Annotated[int | None, _fitting("For mixed: points of quadrature. 1 is Laplace's approximation.")] = None,
    exclude: Annotated[list[str] | None, _fitting("Rows to leave out, counting from 0.", metavar="ROW,...")] = None,
    event: Annotated[str | None, _fitting("For logit: the outcome's value to model.")] = None,
    firth: Annotated[bool, _fitting("For logit: Firth's penalty, which fits under separation.", "--firth")] = False,
    order: Annotated[
        list[str] | None, _fitting("For ordinal: the values from lowest to highest, with commas or repeated.")
    ] = None,
    reference: Annotated[
        list[str] | None,
        _fitting("A factor's reference level; or for multinomial, a value alone.", metavar="COLUMN=LEVEL"),
    ] = None,
    gaps: Annotated[str | None, _fitting("drop (the default) or fill: what to do with a gap in a predictor.")] = None,
    rare: Annotated[int | None, _fitting("Merge the levels that have fewer rows than this.")] = None,
    q: Annotated[float | None, _fitting("For quantile: which one, such as 0.9.", "--q")] = None,
    penalty: Annotated[float | None, _fitting("For lasso and ridge. Without it, cross-validation chooses.")] = None,
    l1_ratio: Annotated[float | None, _fitting("For lasso: 1, or less for the elastic net.")] = None,
    folds: Annotated[str | None, _fitting("For lasso and ridge: a count of folds, or their column.")] = None,
    seed: Annotated[int | None, _fitting("For the folds of lasso and ridge, and the draws of bayes.")] = None,
    prior: Annotated[
        list[str] | None, _fitting("For bayes: a coefficient's normal prior.", metavar="NAME=MEAN,SD")
    ] = None,
) -> Modelling:
    options = {name: value for name, value in locals().items() if name not in ("model", "prior")}
    rows = [row for text in exclude or () for row in re.split(r"[\s,\[\]]+", text) if row]
    if wrong := [row for row in rows if not (row.isdecimal() and len(row) < 19)]:
        raise LeastwiseError(f"--exclude takes row numbers, counting from 0, not {quoted(wrong[0])}.")
    options |= {"exclude": list(map(int, rows)) or None, "priors": dict(map(_prior, prior or ())) or None}
    options["order"] = order[0].split(",") if order and len(order) == 1 else order or None
    is_alone = reference and len(reference) == 1 and "=" not in reference[0]
    options["reference"] = reference[0] if reference and is_alone else assignments("--reference", reference) or None
    options["folds"] = int(folds) if folds and folds.isdecimal() and len(folds) < 19 else folds
    options["cluster"] = cluster[0] if cluster and len(cluster) == 1 else cluster or None
    return Modelling(model or ("glm" if family else "ols"), options | {"firth": firth or None})


def _prior(text: str) -> tuple[str, Normal]:
    name, _, numbers = text.rpartition("=")
    try:
        mean, sd = map(float, numbers.split(","))
    except ValueError:
        raise LeastwiseError(f"--prior takes NAME=MEAN,SD, as in x=0,2.5, not {quoted(text)}.") from None
    return name.strip(), Normal(mean, sd)


def assignments(flag: str, texts: Sequence[str] | None) -> dict[str, str]:
    """COLUMN=VALUE pairs."""
    found = {}
    for text in texts or ():
        if not (sides := split_assignment(text)):
            raise LeastwiseError(f"{flag} takes COLUMN=VALUE, not {quoted(text)}.")
        if sides[0] in found:
            raise LeastwiseError(f"{flag} gives {quoted(sides[0])} twice. Give it once.")
        found[sides[0]] = sides[1]
    return found


def with_flags(**groups: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command each group's parameters as flags, and pass it the group's result under the group's name."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        shared = {name: inspect.signature(group).parameters for name, group in groups.items()}

        def run(**given: Any) -> None:
            for name, flags in shared.items():
                given[name] = groups[name](**{flag: given.pop(flag) for flag in flags})
            command(**given)

        own = {name: flag for name, flag in inspect.signature(command).parameters.items() if name not in groups}
        every = [flag.replace(kind=flag.KEYWORD_ONLY) for flags in (own, *shared.values()) for flag in flags.values()]
        functools.update_wrapper(run, command)
        run.__dict__["__signature__"] = inspect.Signature(every)
        run.__annotations__ = {flag.name: flag.annotation for flag in every}
        return run

    return decorate
