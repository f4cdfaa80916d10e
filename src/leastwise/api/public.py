"""The names that `import leastwise` gives."""

from leastwise.api.calls import Normal, bayes, compare, correlate, load, logit, ols, table
from leastwise.api.models import BayesianResult, LinearResult, LogisticResult
from leastwise.api.reading import read
from leastwise.api.result import Result
from leastwise.errors import LeastwiseError, LeastwiseWarning

__all__ = [
    "BayesianResult",
    "LeastwiseError",
    "LeastwiseWarning",
    "LinearResult",
    "LogisticResult",
    "Normal",
    "Result",
    "bayes",
    "compare",
    "correlate",
    "load",
    "logit",
    "ols",
    "read",
    "table",
]
