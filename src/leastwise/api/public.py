"""The names that `import leastwise` gives."""

from leastwise.api.calls import (
    bayes,
    fit,
    glm,
    huber,
    iv,
    lasso,
    logit,
    mixed,
    multinomial,
    negbin,
    ols,
    ordinal,
    per_group,
    poisson,
    quantile,
    ridge,
)
from leastwise.api.per_group.group_result import PerGroupResult
from leastwise.api.reading import read
from leastwise.api.several import Records, compare, compare_records, correlate, correlate_records, load, table
from leastwise.errors import ConstantOutcomeError, LeastwiseError, LeastwiseWarning, SeparationError
from leastwise.models.bayesian.bayes import BayesianResult, Normal
from leastwise.models.bayesian.sampled_bayes import GeneralisedBayesianResult
from leastwise.models.generalised.binomial import LogisticResult
from leastwise.models.generalised.glm_fit import GeneralisedResult
from leastwise.models.generalised.negbin import NegativeBinomialResult
from leastwise.models.iv import InstrumentedResult
from leastwise.models.mixed.mixed_result import MixedResult
from leastwise.models.multinomial import MultinomialResult
from leastwise.models.ols import LinearResult
from leastwise.models.ordinal import OrdinalResult
from leastwise.models.penalised.net_fit import PenalisedResult
from leastwise.models.robust.huber import HuberResult
from leastwise.models.robust.quantile import QuantileResult
from leastwise.results.evaluated import Evaluation
from leastwise.results.result import Result

__all__ = [
    "BayesianResult",
    "ConstantOutcomeError",
    "Evaluation",
    "GeneralisedBayesianResult",
    "GeneralisedResult",
    "HuberResult",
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
    "PenalisedResult",
    "PerGroupResult",
    "QuantileResult",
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
    "huber",
    "iv",
    "lasso",
    "load",
    "logit",
    "mixed",
    "multinomial",
    "negbin",
    "ols",
    "ordinal",
    "per_group",
    "poisson",
    "quantile",
    "read",
    "ridge",
    "table",
]
