"""Each model's options, fit and result. Importing one registers it."""

from leastwise.models import ols  # isort: skip
from leastwise.models import bayes, iv, multinomial, ordinal
from leastwise.models.generalised import binomial, continuous, negbin, poisson
from leastwise.models.mixed import mixed_model, mixed_result

__all__ = [
    "bayes",
    "binomial",
    "continuous",
    "iv",
    "mixed_model",
    "mixed_result",
    "multinomial",
    "negbin",
    "ols",
    "ordinal",
    "poisson",
]
