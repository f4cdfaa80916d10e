"""The finding on curves and interactions that the model leaves out."""

from leastwise.diagnostics.findings import Finding, nothing_seen
from leastwise.diagnostics.patterns import Residuals
from leastwise.diagnostics.remedies import settling_formula
from leastwise.diagnostics.suspects import LARGE, Suspect
from leastwise.wording import p_text, provided, significant


def linearity(residuals: Residuals, suspect: Suspect | None) -> Finding:
    if suspect is None and residuals.df >= 4:
        if residuals.sample.fit.design.formula.smooths:
            return Finding("linearity", "fine", "The smooth takes in any curve, and there is no interaction to seek.")
        return Finding("linearity", "fine", "The predictors take too few values to hide a curve or an interaction.")
    if suspect is None or suspect.verdict == "fine":
        return nothing_seen(
            "linearity", residuals.df, "The residuals show no curve, and no slope that differs by group."
        )
    pattern, texts = suspect.pattern, suspect.texts or ("the predictors",)
    first, last = texts[0], texts[-1]
    seen = {
        "intercept": "The model lacks an intercept",
        "main effect": f"The model lacks the term {first} by itself",
        "curve": f"The relation with {first} is curved",
        "interaction": f"The effect of {first} differs with {last}",
    }[suspect.kind]
    if (scale := residuals.sample.fit.effect_scale).unit:
        amount = f"it shifts the {scale.predictor} by about {significant(scale.unit * pattern.size)}"
    elif pattern.share >= 0.01:
        amount = f"it makes up {pattern.share:.0%} of the unexplained variation"
    else:
        amount = "it is slight"
    result = "It changes predictions little." if pattern.size < LARGE else "The evidence for it is not strong."
    if suspect.verdict == "matters":
        averaged = provided(
            suspect.kind in ("curve", "interaction"), f"The fitted effect of {first} is only an average. "
        )
        result = f"{averaged}Predictions are too high in some places and too low in others."
    advice = f"Plot the outcome against {first} and model the shape that you see, since no simple formula takes it in."
    fix, settles = settling_formula(residuals, suspect) or (advice, True)
    result += provided(not settles, " Other patterns show once this one is taken in, so check again.")
    return Finding(
        "linearity", suspect.verdict, f"{seen} ({p_text(pattern.p)}): {amount}. {result}", fix, suspect.columns
    )
