"""The names that `import leastwise` gives."""

from leastwise.api.calls import bayes, fit, glm, logit, multinomial, negbin, ols, ordinal, poisson
from leastwise.api.reading import read
from leastwise.api.several import Records, compare, compare_records, correlate, correlate_records, load, table
from leastwise.errors import ConstantOutcomeError, LeastwiseError, LeastwiseWarning, SeparationError
from leastwise.models.bayes import BayesianResult, Normal
from leastwise.models.generalised.binomial import LogisticResult
from leastwise.models.generalised.glm_fit import GeneralisedResult
from leastwise.models.generalised.negbin import NegativeBinomialResult
from leastwise.models.multinomial import MultinomialResult
from leastwise.models.ols import LinearResult
from leastwise.models.ordinal import OrdinalResult
from leastwise.results.result import Result

__all__ = [
    "BayesianResult",
    "ConstantOutcomeError",
    "GeneralisedResult",
    "LeastwiseError",
    "LeastwiseWarning",
    "LinearResult",
    "LogisticResult",
    "MultinomialResult",
    "NegativeBinomialResult",
    "Normal",
    "OrdinalResult",
    "Records",
    "Result",
    "SeparationError",
    "bayes",
    "compare",
    "compare_records",
    "correlate",
    "correlate_records",
    "fit",
    "glm",
    "load",
    "logit",
    "multinomial",
    "negbin",
    "ols",
    "ordinal",
    "poisson",
    "read",
    "table",
]
