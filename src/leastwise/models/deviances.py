"""The measures of a fit that is judged by its deviance, and their wording."""

import math
from collections.abc import Iterator

from leastwise.contract.fit import Fit
from leastwise.inference.overall import overall_test
from leastwise.present.text import figure, share_text
from leastwise.results.likelihood import LikelihoodResult
from leastwise.results.result import Measure
from leastwise.uncertainty.covariance import joint_p
from leastwise.wording import p_text, provided


def deviance_measures(
    deviance: float, null: float, llf: float, parameters: float, df_model: float, nobs: int, dispersion: float = 1.0
) -> dict[str, float]:
    gain = (null - deviance) / (dispersion or math.nan)
    return {
        "deviance": deviance,
        "null_deviance": null,
        "llf": llf,
        "llnull": llf - gain / 2,
        "prsquared": 1 - deviance / (null or math.nan),
        "llr": gain,
        "llr_pvalue": joint_p(gain, df_model, math.inf),
        "aic": 2 * parameters - 2 * llf,
        "bic": math.log(nobs) * parameters - 2 * llf,
        "df_model": df_model,
    }


def overall_wald(fit: Fit) -> dict[str, float]:
    """The likelihood ratio assumes what robust errors do not, so a Wald test of all the slopes takes its place."""
    test = overall_test(fit, fit.spans_constant)
    own_df = {} if fit.solution.penalty is None else {"tested_df": test.df}
    return {"wald": test.chi_square, "llr_pvalue": test.p, **own_df}


def deviance_lines(fit: Fit, share: str) -> Iterator[str]:
    """`share` names the part of the deviance that the model removes."""
    m = fit.measures
    yield f"Deviance {figure(m['deviance'], 10)} (null {figure(m['null_deviance'], 10)}); {share} {m['prsquared']:.4f}"
    test, size = ("Wald test", m["wald"]) if "wald" in m else ("likelihood ratio", m["llr"])
    parts = [
        provided(not math.isnan(m["aic"]), f"AIC {m['aic']:.1f}, BIC {m['bic']:.1f}"),
        provided(
            m["df_model"] and size == size,
            f"{test} {figure(size, 10)} on {m.get('tested_df', m['df_model'])} df, {p_text(m['llr_pvalue'])}",
        ),
    ]
    if any(parts):
        yield "; ".join(filter(None, parts))


MCFADDEN = "McFadden's pseudo-R²"


def deviance_removed(fit: Fit, is_mcfaddens: bool) -> Iterator[str]:
    if (share := fit.measures["prsquared"]) >= -1e-9:
        name = provided(is_mcfaddens, f" ({MCFADDEN}, which runs lower than an ordinary R²)")
        yield f"The model removes {share_text(max(share, 0))} of the deviance{name}."


class DevianceResult(LikelihoodResult):
    """`prsquared` is the share of the deviance removed, and `llr` compares the fit with that of no predictors."""

    llnull, prsquared = Measure("llnull"), Measure("prsquared")
    llr, llr_pvalue = Measure("llr"), Measure("llr_pvalue")
