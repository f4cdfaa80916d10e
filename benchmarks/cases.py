"""Each case makes its data, untimed, and gives the calls to time: ours first, then the peers'.

A call returns a number or an array to compare. Peers get the data in the form that suits them best. A call
whose name starts with "Part: " is no peer, but measures a part of our own time.
"""

import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyarrow.parquet
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from peers import has_r, in_r, polars_ds, unpenalised_logistic
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from statsmodels.stats import diagnostic, outliers_influence
from tables import formula, names, numbers, with_factors
from timing import process

import leastwise as lw
import leastwise.sklearn

CASES = {}


def case(title, *arguments, **options):
    def register(make):
        CASES[title] = partial(make, *arguments, **options)
        return make

    return register


def at_each_size(title, largest="5M", rows=5_000_000, **options):
    def register(make):
        for label, count in {"300": 300, "100,000": 100_000, largest: rows}.items():
            case(f"{title}, {label} rows", count, **options)(make)
        return make

    return register


def first(fit):
    return fit.params["x0"], fit.bse["x0"]


def fixed_cost(call, frame):
    few = frame.head(60)
    return {"Part: the same on 60 rows": lambda: call(few)} if len(frame) <= 100_000 and frame.shape[1] < 60 else {}


@at_each_size("ols from pandas, 10 predictors")
def from_pandas(rows, folder, count=10):
    frame, text = numbers(rows, count), formula(count)
    polars = pl.from_pandas(frame)
    calls = {"ours": lambda: first(lw.ols(text, frame)), "polars-ds": lambda: polars_ds(polars, names(count))}
    calls |= fixed_cost(lambda few: first(lw.ols(text, few)), frame)
    if count >= 200:
        columns = np.ascontiguousarray(frame.T)
        calls["Part: BLAS's product alone"] = lambda: columns @ columns.T
    if rows > 100_000:
        calls["polars-ds from the pandas frame"] = lambda: polars_ds(pl.from_pandas(frame), names(count))
    return calls | ({"statsmodels": lambda: first(smf.ols(text, frame).fit())} if rows * count < 2e6 else {})


case("ols, 200 predictors, 200,000 rows", 200_000, count=200)(from_pandas)
case("ols, 1,000 predictors, 50,000 rows", 50_000, count=1000)(from_pandas)


@case("ols with a factor, 344 penguins")
def penguins(folder):
    frame = pd.read_csv(Path(__file__).parent.parent / "examples/penguins.csv").rename(
        columns={"flipper_length_mm": "x0"}
    )
    text = "body_mass_g ~ x0 + species"
    calls = {"ours": lambda: first(lw.ols(text, frame)), "statsmodels": lambda: first(smf.ols(text, frame).fit())}
    return calls | (
        {"R lm": in_r(frame, folder, "library(stats)", f"coef(summary(lm({text}, d)))[2, 1:2]", 200)}
        if has_r("stats")
        else {}
    )


@at_each_size("ols from Polars")
def from_polars(rows, folder):
    frame = pl.from_pandas(numbers(rows, 10))
    calls = {"ours": lambda: first(lw.ols(formula(10), frame)), "polars-ds": lambda: polars_ds(frame, names(10))}
    return calls | fixed_cost(lambda few: first(lw.ols(formula(10), few)), frame)


@at_each_size("ols from CSV", "2M", 2_000_000, suffix="csv")
@at_each_size("ols from Parquet", suffix="parquet")
def from_file(rows, folder, suffix):
    path = folder / f"table.{suffix}"
    getattr(pl.from_pandas(numbers(rows, 10)), f"write_{suffix}")(path)
    used = ["y", *names(10)]
    read = partial(getattr(pl, f"read_{suffix}"), path, columns=used)
    by_arrow = {
        "csv": lambda: pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(include_columns=used)),
        "parquet": lambda: pyarrow.parquet.ParquetFile(path).read(used),
    }
    return {
        "ours": lambda: first(lw.ols(formula(10), path)),
        "Polars, polars-ds": lambda: polars_ds(read(), names(10)),
        "Part: Arrow's reading alone": lambda: by_arrow[suffix]() and None,
    }


@at_each_size("LinearRegression from NumPy, C order", order="C")
@case("LinearRegression from NumPy, Fortran order, 5M rows", 5_000_000, order="F")
def from_numpy(rows, folder, order):
    frame = numbers(rows, 10)
    x, y = np.array(frame[names(10)], order=order), frame["y"].to_numpy()
    return {
        "ours": lambda: leastwise.sklearn.LinearRegression().fit(x, y).coef_,
        "scikit-learn": lambda: linear_model.LinearRegression().fit(x, y).coef_,
    } | fixed_cost(lambda few: leastwise.sklearn.LinearRegression().fit(x[: len(few)], y[: len(few)]), frame)


@at_each_size("LogisticRegression from NumPy", "2M", 2_000_000)
def classifier(rows, folder):
    frame = numbers(rows, 10)
    x, y = np.ascontiguousarray(frame[names(10)]), frame["event"].to_numpy()
    model, by_column = leastwise.sklearn.LogisticRegression(), np.asfortranarray(x)
    return {
        "ours": lambda: model.fit(x, y).coef_,
        "scikit-learn": lambda: unpenalised_logistic().fit(x, y).coef_,
        "Part: the same from Fortran order": lambda: model.fit(by_column, y).coef_,
    } | fixed_cost(lambda few: model.fit(x[: len(few)], y[: len(few)]).coef_, frame)


@case("ols, text factors of 50 and 12 levels, a square and an interaction, 2M rows", "str")
@case("ols, factors of 50 and 12 levels as object-dtype text, 2M rows", object)
def factors(dtype, folder):
    frame = with_factors(numbers(2_000_000, 5), g=50, h=12).astype({"g": dtype, "h": dtype})
    text = formula(5, extra=" + I(x1 ** 2) + g + h + x2:h")

    def glum():
        model = GeneralizedLinearRegressor(family="normal", alpha=0, drop_first=True, formula=text).fit(frame)
        return model.coef_[list(model.feature_names_).index("x0")]

    return {"ours": lambda: first(lw.ols(text, frame))[0], "glum (no errors)": glum}


@case("ols, 5% missing in each column, 5M rows", 5_000_000, shape="missing")
@case("ols, a frame over a row-major array, 5M rows", 5_000_000, shape="row-major")
@case("ols, integer and float32 columns, 5M rows", 5_000_000, shape="narrow")
@case("ols, weights, 5M rows", 5_000_000, shape="weights")
@case("ols, near-twin columns (the precise pass), 2M rows", 2_000_000, shape="twins")
@case("ols, R² of 0.999999 (a second pass), 5M rows", 5_000_000, shape="close")
@at_each_size("ols, HC3", shape="HC3")
def shapes(rows, folder, shape):
    frame, random, ours, theirs = numbers(rows, 10), np.random.default_rng(2), {}, {}
    if shape == "missing":
        frame, theirs = frame.apply(lambda x: x.mask(random.random(rows) < 0.05)), {"null_policy": "skip"}
    elif shape == "row-major":
        frame = pd.DataFrame(np.ascontiguousarray(frame), columns=frame.columns, copy=False)
    elif shape == "narrow":
        frame = frame.assign(
            **{x: (frame[x] * 100).astype("int32" if at % 2 else "float32") for at, x in enumerate(names(10))}
        )
    elif shape == "weights":
        frame, ours, theirs = frame.assign(w=random.uniform(0.5, 2, rows)), {"weights": "w"}, {}
    elif shape == "twins":
        frame["x9"] = frame["x8"] + 1e-7 * frame["x9"]
    elif shape == "close":
        frame["y"] += 1000 * frame["x1"]
    else:
        ours, theirs = {"cov": "HC3"}, {"std_err": "hc3"}
    polars = pl.from_pandas(frame)
    calls = {
        "ours": lambda: first(lw.ols(formula(10), frame, **ours)),
        "polars-ds": lambda: polars_ds(polars, names(10), **theirs),
    }
    if shape == "weights":  # polars-ds 0.13 fails with weights on Polars 2, so it gets rows that are scaled already.
        scaled = polars.with_columns(one=1.0).select(pl.exclude("w") * pl.col("w").sqrt())
        calls["polars-ds"] = lambda: polars_ds(scaled, [*names(10), "one"], add_bias=False)
    if shape == "twins":
        calls["statsmodels"] = lambda: first(smf.ols(formula(10), frame).fit())
        calls["Part: the same without one twin"] = lambda: first(lw.ols(formula(9), frame))
    return calls | fixed_cost(lambda few: first(lw.ols(formula(10), few, **ours)), frame)


@case("ols, C(id) of 10,000 levels and clustered by it, 2M rows", {"id": 10_000})
@case("ols, two factors of 10,000 and 500 levels, 2M rows", {"id": 10_000, "other": 500})
def panel(levels, folder):
    import pyfixest

    frame, clustered = with_factors(numbers(2_000_000, 5), text=False, **levels), len(levels) == 1
    text, absorbed = (
        formula(5, extra="".join(f" + C({name})" for name in levels)),
        formula(5, extra=f" | {' + '.join(levels)}"),
    )

    def peer():
        fit = pyfixest.feols(absorbed, frame, vcov={"CRV1": "id"} if clustered else "iid")
        return fit.coef()["x0"], fit.se()["x0"]

    calls = {"ours": lambda: first(lw.ols(text, frame, cluster="id" if clustered else None)), "pyfixest": peer}
    fixest = (
        f"coeftable(feols({absorbed}, d, vcov = {'~id' if clustered else repr('iid')}, "
        "nthreads = parallel::detectCores()))[1, 1:2]"
    )
    return calls | ({"R fixest": in_r(frame, folder, "library(fixest)", fixest)} if has_r("fixest") else {})


@at_each_size("logit, 10 predictors", "2M", 2_000_000)
def logit(rows, folder):
    frame = numbers(rows, 10)
    x, y = np.ascontiguousarray(frame[names(10)]), frame["event"].to_numpy()
    return {
        "ours": lambda: first(lw.logit(formula(10, "event"), frame))[0],
        "scikit-learn (no errors)": lambda: unpenalised_logistic().fit(x, y).coef_[0, 0],
        "glum (no errors)": lambda: GeneralizedLinearRegressor(family="binomial", alpha=0).fit(x, y).coef_[0],
    } | fixed_cost(lambda few: first(lw.logit(formula(10, "event"), few)), frame)


def with_outcome(rows, draw):
    """`draw` makes the outcome from a generator and a linear signal."""
    frame = numbers(rows, 10)
    x = np.ascontiguousarray(frame[names(10)])
    random = np.random.default_rng(2)
    y = draw(random, (x - x.mean(axis=0)) @ random.normal(0, 0.15, (10, 4)))
    return frame.assign(y=y), x, y


@at_each_size("poisson, 10 predictors", "2M", 2_000_000)
def poisson(rows, folder):
    frame, x, y = with_outcome(rows, lambda random, signal: random.poisson(np.exp(0.5 + signal[:, 0])))
    return {
        "ours": lambda: first(lw.poisson(formula(10), frame))[0],
        "scikit-learn (no errors)": lambda: (
            linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky").fit(x, y).coef_[0]
        ),
        "Part: with classical errors": lambda: first(lw.poisson(formula(10), frame, cov="classical"))[0],
    }


@at_each_size("negbin, 10 predictors", "500,000", 500_000)
def negbin(rows, folder):
    frame, x, y = with_outcome(
        rows, lambda random, signal: random.negative_binomial(2, 2 / (2 + np.exp(1 + signal[:, 0])))
    )
    columns = sm.add_constant(x)
    return {
        "ours": lambda: first(lw.negbin(formula(10), frame))[0],
        "statsmodels": lambda: sm.NegativeBinomial(y, columns).fit(disp=0).params[1],
    }


@at_each_size("ordinal, 5 levels", "500,000", 500_000)
def ordinal(rows, folder):
    cuts = [-1.5, -0.5, 0.5, 1.5]
    frame = with_outcome(rows, lambda random, signal: np.digitize(2 * signal[:, 0] + random.logistic(size=rows), cuts))[
        0
    ]
    call = f"coef(summary(clm({formula(10, 'factor(y)')}, data = d)))[5, 1:2]"
    peer = (
        {"R clm": in_r(frame, folder, "library(ordinal)", call, 20 if rows < 1000 else 1)} if has_r("ordinal") else {}
    )
    return {"ours": lambda: first(lw.ordinal(formula(10), frame))} | peer


@at_each_size("multinomial, 4 outcomes", "500,000", 500_000)
def multinomial(rows, folder):
    frame, x, y = with_outcome(
        rows, lambda random, signal: (2 * signal + random.gumbel(size=signal.shape)).argmax(axis=1)
    )

    def theirs(solver):
        slopes = unpenalised_logistic().set_params(solver=solver).fit(x, y).coef_[:, 0]
        return slopes[1] - slopes[0]

    return {
        "ours": lambda: lw.multinomial(formula(10), frame).coefficients().estimate["1", "x0"],
        **{f"scikit-learn's {solver} (no errors)": partial(theirs, solver) for solver in ("newton-cholesky", "lbfgs")},
    }


@at_each_size("logit, odds ratios and effects", "1M", 1_000_000)
def logistic_effects(rows, folder):
    frame, text = numbers(rows, 5), formula(5, "event")

    def ours():
        fit = lw.logit(text, frame)
        return fit.odds_ratios()["ci_upper"]["x0"], fit.effects()["se"][0]

    def theirs():
        fit = smf.logit(text, frame).fit(disp=0)
        return np.exp(fit.conf_int()[1]["x0"]), fit.get_margeff().margeff_se[0]

    return {"ours": ours, "statsmodels": theirs}


@at_each_size("bayes, against our own ols")
def bayes(rows, folder):
    frame = numbers(rows, 10)
    return {
        name: partial(lambda model: first(model(formula(10), frame)), model)
        for name, model in (("ours", lw.bayes), ("lw.ols", lw.ols))
    }


@at_each_size("10-fold validation", "1M", 1_000_000)
def validation(rows, folder):
    frame = numbers(rows, 10)
    x, y, folds = frame[names(10)].to_numpy(), frame["y"].to_numpy(), PredefinedSplit(np.arange(rows) % 10)
    return {
        "ours": lambda: lw.ols(formula(10), frame).cross_validate().rmse,
        "scikit-learn (other folds)": lambda: np.sqrt(
            np.mean((y - cross_val_predict(linear_model.LinearRegression(), x, y, cv=folds)) ** 2)
        ),
    }


@case("predict, 1 row", 1, method="predict")
@at_each_size("predict", method="predict")
@at_each_size("prediction_table", "2M", 2_000_000, method="prediction_table")
def predictions(rows, folder, method):
    frame = with_factors(numbers(max(rows, 20_000), 10), g=5)
    text, new = formula(10, extra=" + g"), frame[:rows]
    ours, theirs = lw.ols(text, frame[:20_000]), smf.ols(text, frame[:20_000]).fit()
    if method == "predict":
        return {"ours": lambda: ours.predict(new)[:5], "statsmodels": lambda: theirs.predict(new)[:5]}
    return {
        "ours": lambda: ours.prediction_table(new)["pi_upper"][:5],
        "statsmodels": lambda: theirs.get_prediction(new).summary_frame()["obs_ci_upper"][:5],
    }


def _their_checks(fit):
    measures, x = fit.get_influence(), fit.model.exog
    measures.cooks_distance, diagnostic.het_breuschpagan(fit.resid, x), diagnostic.linear_reset(fit, use_f=True)
    [outliers_influence.variance_inflation_factor(x, at) for at in range(1, x.shape[1])]


# Ours and statsmodels', each from a function that fits the model with the given changes.
METHODS = {
    "check": (lambda fit: fit().check() and None, lambda fit: _their_checks(fit())),
    "anova": (lambda fit: fit().anova()["sum_sq"]["x0"], lambda fit: sm.stats.anova_lm(fit(), typ=2)["sum_sq"]["x0"]),
    "test": (lambda fit: fit().test("x0 = x1").statistic, lambda fit: fit().f_test("x0 = x1").fvalue),
    "influence": (lambda fit: fit().influence()["cooks"][:5], lambda fit: fit().get_influence().cooks_distance[0][:5]),
    "vif": (
        lambda fit: fit().vif()[names(5)],
        lambda fit: [
            outliers_influence.variance_inflation_factor(x, at) for x in [fit().model.exog] for at in range(5, 10)
        ],
    ),
    "residuals": (lambda fit: fit().resid[:5], lambda fit: fit().resid[:5]),
    "Newey-West": (
        lambda fit: fit(cov="HAC", lags=8).bse["x0"],
        lambda fit: fit(cov_type="HAC", cov_kwds={"maxlags": 8, "use_correction": True}).bse["x0"],
    ),
    "effects": (lambda fit: fit().effects()["se"][0], lambda fit: fit().t_test("x0").sd.item()),
    "pairwise means": (
        lambda fit: fit().means("g", pairwise=True)["se"].iloc[0],
        lambda fit: fit().t_test_pairwise("g").result_frame["std err"].iloc[0],
    ),
    "adjustment": (
        lambda fit: fit().adjustment("x0").shares["estimate"].sum(),
        lambda fit: fit("y ~ x0").params["x0"] - fit().params["x0"],
    ),
    "compare": (
        lambda fit: lw.compare(fit("y ~ x0"), fit())["statistic"].iloc[1],
        lambda fit: fit().compare_f_test(fit("y ~ x0"))[0],
    ),
    "summary": (lambda fit: fit().summary() and None, lambda fit: str(fit().summary()) and None),
    "table": (
        lambda fit: str(lw.table(fit())) and None,
        lambda fit: str(sm.iolib.summary2.summary_col([fit()])) and None,
    ),
}


def method_of_a_fit(rows, folder, name):
    frame, text = with_factors(numbers(rows, 5), g=5), formula(5, extra=" + g")
    ours, theirs = METHODS[name]
    calls = {
        "ours": lambda: ours(lambda text=text, **options: lw.ols(text, frame, **options)),
        "statsmodels": lambda: theirs(lambda text=text, **options: smf.ols(text, frame).fit(**options)),
    }
    return calls | (fixed_cost(lambda few: lw.ols(text, few).check() and None, frame) if name == "check" else {})


for _name in METHODS:
    at_each_size(f"fit and {_name}", *(("1M", 1_000_000) if _name == "check" else ("2M", 2_000_000)), name=_name)(
        method_of_a_fit
    )


@at_each_size("fit and explain", "1M", 1_000_000, method="explain")
@at_each_size("fit and steps", "1M", 1_000_000, method="steps")
@at_each_size("logit and profile intervals", "1M", 1_000_000, method="profile")
@at_each_size("bayes, a probability and 10,000 draws", "1M", 1_000_000, method="draws")
@at_each_size("fit and plot", "1M", 1_000_000, method="plot")
@at_each_size("fit and report", "1M", 1_000_000, method="report")
def without_a_peer(rows, folder, method):
    frame = with_factors(numbers(rows, 5), g=5)
    fit, posterior = (partial(model, formula(5, extra=" + g"), frame) for model in (lw.ols, lw.bayes))
    uses = {
        "explain": lambda: fit().explain(),
        "steps": lambda: lw.ols("y ~ x0", frame).steps(),
        "profile": lambda: lw.logit(formula(5, "event"), frame).conf_int(method="profile").size,
        "draws": lambda: ((found := posterior()).probability("x0 > 0"), found.draws(10_000)),
        "plot": lambda: fit().plot().savefig(folder / "p.png"),
        "report": lambda: fit().report(folder / "r.html"),
    }
    return {"ours": lambda: uses[method]() and None}


@case("save and load, a fit to 100,000 rows")
def saving(folder):
    frame = numbers(100_000, 10)
    ours, theirs = lw.ols(formula(10), frame), smf.ols(formula(10), frame).fit()
    return {
        "ours": lambda: ours.save(folder / "m.json") or first(lw.load(folder / "m.json")),
        "statsmodels": lambda: (
            theirs.save(folder / "m.pickle") or first(pickle.loads((folder / "m.pickle").read_bytes()))
        ),
    }


@at_each_size("correlate, 12 columns")
def correlate(rows, folder):
    frame = numbers(rows, 10)
    polars = pl.from_pandas(frame)
    return {
        "ours": lambda: lw.correlate(frame)["estimate"][0],
        "pandas (no tests)": lambda: frame.corr().iloc[0, 1],
        "Polars (no tests)": lambda: polars.corr()[0, 1],
    } | fixed_cost(lw.correlate, frame)


def saved_as_csv(rows, folder):
    """The table, its path, and the start of a script that reads it with pandas, and with Polars."""
    frame, path = numbers(rows, 10), folder / "table.csv"
    pl.from_pandas(frame).write_csv(path)
    with_pandas = f"import pandas as pd, statsmodels.formula.api as smf; d = pd.read_csv('{path}'); "
    return frame, path, with_pandas, f"import polars as pl; d = pl.read_csv('{path}'); "


def start_up(path):
    """The libraries' imports with nothing of ours, and with them a large file's reading."""
    imports = "import numpy, scipy.special, pyarrow.compute, pyarrow.csv, chardet, clevercsv, typer"
    if path.stat().st_size < 1e8:
        return {"Part: the libraries' imports": process("-c", imports, answer=str)}
    read = f"{imports}; pyarrow.csv.read_csv('{path}')"
    return {"Part: the libraries' imports, and Arrow's reading": process("-c", read, answer=str)}


command = partial(process, "-m", "leastwise")


@case("leastwise fit --no-checks, 1 GB of CSV", 4_900_000, "--no-checks")
@case("leastwise fit --no-checks, 100,000 rows of CSV", 100_000, "--no-checks")
@case("leastwise fit --no-checks, 300 rows of CSV", 300, "--no-checks")
@case("leastwise fit with its checks, 300 rows of CSV", 300, "--checks")
def fit_command(rows, flag, folder):
    _, path, with_pandas, with_polars = saved_as_csv(rows, folder)
    report = f"pds.lin_reg_report(*{names(10)}, target='y', add_bias=True).alias('r')"
    calls = {
        "ours": command(
            "fit", path, formula(10), flag, "--json", answer=lambda out: json.loads(out)["coefficients"][1]["estimate"]
        ),
        "Polars, polars-ds": process(
            "-c", f"{with_polars}import polars_ds as pds; print(d.select({report}).unnest('r')[0, 1])"
        ),
    }
    if rows < 1e6:
        calls["pandas, statsmodels"] = process(
            "-c", f"{with_pandas}print(smf.ols('{formula(10)}', d).fit().params['x0'])"
        )
    return calls | start_up(path)


@at_each_size("leastwise compare", "2M", 2_000_000)
def compare_command(rows, folder):
    _, path, with_pandas, _ = saved_as_csv(rows, folder)
    test = f"smf.ols('{formula(10)}', d).fit().compare_f_test(smf.ols('y ~ x0', d).fit())[0]"
    return {
        "ours": command(
            "compare", path, "y ~ x0", formula(10), "--json", answer=lambda out: json.loads(out)[1]["statistic"]
        ),
        "pandas, statsmodels": process("-c", f"{with_pandas}print({test})"),
    } | start_up(path)


@at_each_size("leastwise correlate", "2M", 2_000_000)
def correlate_command(rows, folder):
    _, path, _, with_polars = saved_as_csv(rows, folder)
    return {
        "ours": command("correlate", path, "--json", answer=lambda out: json.loads(out)[0]["estimate"]),
        "Polars (no tests)": process("-c", f"{with_polars}print(d.corr()[0, 1])"),
    } | start_up(path)


@at_each_size("leastwise predict, CSV to CSV", "2M", 2_000_000)
def predict_command(rows, folder):
    frame, path, with_pandas, _ = saved_as_csv(rows, folder)
    ours, theirs, output = folder / "m.json", folder / "m.pickle", folder / "out.csv"
    lw.ols(formula(10), frame[:300]).save(ours)
    smf.ols(formula(10), frame[:300]).fit().save(theirs)
    score = f"d.join(pd.read_pickle('{theirs}').get_prediction(d).summary_frame()).to_csv('{output}')"

    def written(column):
        return lambda _: pd.read_csv(output, nrows=3)[column]

    return {
        "ours": command("predict", ours, path, "--output", output, answer=written("pi_upper")),
        "pandas, statsmodels": process("-c", with_pandas + score, answer=written("obs_ci_upper")),
    } | start_up(path)
