"""Whatever the model and however few the rows, each call gives an answer or a refusal, and no sentence holds NaN."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw

TERMS = ["0", "x", "twin", "double", "count", "switch", "day", "sqrt(count)", "poly(z, 2)"]
TERMS += ["group", "single", "many", "C(count)", "I(x > 0)", "I(x > z)"]
OPTIONS = [{}, {"weights": "weight"}, {"cov": "HC3"}, {"cov": "HAC"}, {"cluster": "many"}]


def table(rows, seed):
    random = np.random.default_rng(seed)
    x, z, noise = random.normal(size=(3, rows))
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "twin": x + z / 30,
            "double": 2 * x,
            "count": random.integers(0, 4, rows),
            "switch": random.integers(0, 2, rows),
            "group": random.choice(list("abc"), rows),
            "single": "only",
            "many": random.integers(0, 110, rows).astype(str).astype(object) + "th",
            "day": pd.date_range("2020-01-01", periods=rows),
            "weight": random.uniform(0.2, 3, rows),
            "y": np.exp(x / 2 + noise / 3 + 3 * (np.arange(rows) == seed)),
            "event": x + 2 * noise > 0,
        }
    )


@given(
    st.sampled_from([(lw.ols, "y"), (lw.ols, "log(y)"), (lw.logit, "event"), (lw.bayes, "y")]),
    st.lists(st.sampled_from(TERMS), min_size=1, max_size=3, unique=True),
    st.sampled_from(["+", "*"]),
    st.sampled_from(OPTIONS),
    st.sampled_from([4, 9, 40, 500]),
    st.integers(0, 12),
)
def test_every_call_answers_or_refuses(kind, terms, joiner, options, rows, seed):
    (model, outcome), data = kind, table(rows, seed)
    joiner = "+" if {"0", "many"} & {*terms} else joiner
    try:
        fit = model(f"{outcome} ~ {joiner.join(terms)}", data, **({} if model is lw.bayes else options))
    except lw.LeastwiseError:
        return
    assert not re.search(r"\bnan\b|(with|of|about) NaN", fit.explain())
    assert len(fit.prediction_table(data)) == rows
    for call in ("effects", "vif", "anova", "influence", "cross_validate", "summary"):
        with suppress(lw.LeastwiseError):
            assert len(str(getattr(fit, call, fit.summary)()))
