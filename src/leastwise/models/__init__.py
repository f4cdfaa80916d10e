"""Each model's options, fit and result. Importing one registers it."""

from leastwise.models import ols  # isort: skip
from leastwise.models import iv, multinomial, ordinal
from leastwise.models.bayesian import bayes, sampled_bayes
from leastwise.models.generalised import binomial, continuous, negbin, poisson
from leastwise.models.mixed import mixed_model, mixed_result
from leastwise.models.penalised import net
from leastwise.models.robust import huber, quantile

__all__ = [
    "bayes",
    "binomial",
    "continuous",
    "huber",
    "iv",
    "mixed_model",
    "mixed_result",
    "multinomial",
    "negbin",
    "net",
    "ols",
    "ordinal",
    "poisson",
    "quantile",
    "sampled_bayes",
]
