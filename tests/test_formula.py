import itertools

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import close, notes, refused

import leastwise as lw
from leastwise.formula import parse, term_label

_random = np.random.default_rng(1)
DATA = pd.DataFrame(
    list(itertools.product("pqr", "uv", [1, 2, 5], [False, True])) * 12, columns=["a", "b", "k", "flag"]
)
DATA = DATA.assign(**{name: _random.uniform(3, 9, len(DATA)) for name in ("x", "z", "v", "y")})

SPELLINGS = [
    ["a", "C(a)", "C(a, Sum)", 'C(a, Treatment(reference="q"))'],
    ["b", "C(b,Sum)", "C(b, Treatment('v'))"],
    ["C(k)", "flag", "I(v>6)"],
    ["x", "np.log(x)", "I(x**2)", "I(-x+2*x**3)"],
    ["z", 'Q("z")', "center(z)", "standardize(z)"],
]


@st.composite
def formulas(draw):
    variables = [draw(st.sampled_from(choices)) for choices in SPELLINGS]

    def expression(pool):
        if len(pool) == 1:
            return pool[0]
        cut, sign = draw(st.integers(1, len(pool) - 1)), draw(st.sampled_from("+:*/:"))
        return f"({expression(pool[:cut])} {sign} {expression(pool[cut:])})"

    pools = draw(
        st.lists(st.lists(st.sampled_from(variables), min_size=1, max_size=3, unique=True), min_size=1, max_size=3)
    )
    return f"y ~ {draw(st.sampled_from(['', '0 + ', '-1 + ']))}" + " + ".join(map(expression, pools))


@given(formulas())
def test_codings_and_names_are_patsys(formula):
    y, x = patsy.dmatrices(formula, DATA, return_type="dataframe")
    assume(np.linalg.matrix_rank(x) == x.shape[1])
    fit, want = lw.ols(formula, DATA), np.linalg.lstsq(x, y.to_numpy()[:, 0])[0]
    assert sorted(fit.params.index) == sorted(x.columns)
    close(fit.params[x.columns], want, 6, 1e-8)
    close(fit.bse[x.columns], fit.sigma * np.linalg.norm(np.linalg.pinv(x), axis=1), 7)
    close(fit.predict(DATA), x @ want, 8)


PIECES = [
    *"()+-*/:^~,.=<`'\" 012",
    "x",
    "a",
    "y",
    "I(",
    "C(",
    "log(",
    "poly(",
    "scale(",
    "Sum",
    "**",
    "1e999",
    "坪",
    "lower(",
]


@given(st.one_of(st.text(), st.lists(st.sampled_from(PIECES), max_size=12).map(lambda parts: "y ~ " + "".join(parts))))
def test_any_text_gives_a_fit_or_a_refusal(text):
    try:
        assert lw.ols(text, DATA).nobs == len(DATA)
    except lw.LeastwiseError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("(a + b + x)^2", "Intercept a b x a:b a:x b:x"),
        ("a:x + b", "Intercept b a:x"),
        ("a * b - a:b - 1", "a b"),
        ("(a + b) / x", "Intercept a b a:b:x"),
        ("`my col` + bill.len + 坪 + I(x^2)", "Intercept my_col bill.len 坪 I(x_**_2)"),
        ("log(x) + np.log(x) + x:a + a:x", "Intercept log(x) x:a"),
    ],
)
def test_terms_are_ordered_as_in_r(right, terms):
    assert [term_label(term).replace(" ", "_") for term in parse(f"y ~ {right}").terms] == terms.split()


def test_dot_leaves_out_the_outcome_and_the_weights():
    fit = lw.ols("log(y) ~ . - a - b - flag", DATA, weights="v")
    assert list(fit.params.index) == ["Intercept", "k", "x", "z"]


def test_transforms_are_learnt_from_the_rows_kept():
    data = DATA.assign(y=DATA.y.where(DATA.x < 8))
    kept = data.dropna()
    manual = kept.assign(s=(kept.x - kept.x.mean()) / kept.x.std())
    fit, want = lw.ols("y ~ scale(x) + I(scale(x)^2)", data), lw.ols("y ~ s + I(s^2)", manual)
    close(fit.params, want.params, 11)
    close(fit.predict(kept[:2]), want.fittedvalues[:2], 11)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x^2", ["I(x ** 2)"]),
        ("y ~ x + x * x", ["I(x ** 2)"]),
        ("y ~ 2 * x", ["I(2 * x)"]),
        ("y ~ x + flagg", ["'flagg'", "Did you mean 'flag'", "y ~ x + flagg\n            ^"]),
        ("y ~ . - flagg", ["Did you mean 'flag'"]),
        ("y ~ lgo(x)", ["Did you mean 'log'"]),
        ("y ~ log(x", ["never closed"]),
        ("y ~ my col", ["backticks"]),
        ("y x", ["~"]),
        ("y ~ y + x", ["both the outcome"]),
        ("y ~ log(a)", ["'a'", "numbers"]),
        ("y ~ poly(k, 3)", ["distinct values"]),
        ("y ~ C(a, Treatment('Q'))", ["Did you mean 'q'"]),
        ("y ~ __import__('os').getcwd()", ["no function"]),
    ],
)
def test_refusals_point_at_the_place(formula, words):
    refused(lambda: lw.ols(formula, DATA), *words)


def test_a_subtraction_that_removes_nothing_warns():
    with pytest.warns(lw.LeastwiseWarning):
        assert "I(a - b)" in notes(lw.ols("y ~ x - z", DATA))


MANY = [f"x{at}" for at in range(40)]


@pytest.mark.parametrize(
    "right",
    [
        "(" * 5000 + "x" + ")" * 5000,
        "log(" * 5000 + "x" + ")" * 5000,
        "I(" + "-" * 5000 + "x)",
        "I(x" + "^x" * 5000 + ")",
        "I(x" + "+x" * 5000 + ")",
        "*".join(MANY),
        f"({'+'.join(MANY)})^40",
        "x + " * 50_000 + "x",
        ":".join(f"poly({name}, 20)" for name in "xzvk"),
    ],
    ids=range(9),
)
def test_a_formula_past_a_limit_is_refused(right):
    refused(lambda: lw.ols(f"y ~ {right}", DATA))
