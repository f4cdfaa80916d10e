"""The names that `import leastwise` gives."""

from leastwise.api.calls import bayes, fit, glm, iv, logit, mixed, multinomial, negbin, ols, ordinal, per_group, poisson
from leastwise.api.per_group.group_result import PerGroupResult
from leastwise.api.reading import read
from leastwise.api.several import Records, compare, compare_records, correlate, correlate_records, load, table
from leastwise.errors import ConstantOutcomeError, LeastwiseError, LeastwiseWarning, SeparationError
from leastwise.models.bayes import BayesianResult, Normal
from leastwise.models.generalised.binomial import LogisticResult
from leastwise.models.generalised.glm_fit import GeneralisedResult
from leastwise.models.generalised.negbin import NegativeBinomialResult
from leastwise.models.iv import InstrumentedResult
from leastwise.models.mixed.mixed_result import MixedResult
from leastwise.models.multinomial import MultinomialResult
from leastwise.models.ols import LinearResult
from leastwise.models.ordinal import OrdinalResult
from leastwise.results.result import Result

__all__ = [
    "BayesianResult",
    "ConstantOutcomeError",
    "GeneralisedResult",
    "InstrumentedResult",
    "LeastwiseError",
    "LeastwiseWarning",
    "LinearResult",
    "LogisticResult",
    "MixedResult",
    "MultinomialResult",
    "NegativeBinomialResult",
    "Normal",
    "OrdinalResult",
    "PerGroupResult",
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
    "iv",
    "load",
    "logit",
    "mixed",
    "multinomial",
    "negbin",
    "ols",
    "ordinal",
    "per_group",
    "poisson",
    "read",
    "table",
]
