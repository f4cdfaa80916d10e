"""Each model's options, fit and result. Importing one registers it."""

from leastwise.models import ols  # isort: skip
from leastwise.models import bayes, multinomial, ordinal
from leastwise.models.generalised import binomial, continuous, negbin, poisson

__all__ = ["bayes", "binomial", "continuous", "multinomial", "negbin", "ols", "ordinal", "poisson"]
