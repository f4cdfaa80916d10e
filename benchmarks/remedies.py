"""The cases for curves, penalties, robust fits and Bayesian logistic regression, added to those of `grouped`."""

import time

import numpy as np
import pandas as pd
import statsmodels.api as sm
from grouped import CASES, case
from peers import has_r, in_r
from sklearn import linear_model
from tables import formula, names, numbers
from timing import Timed

import leastwise as lw

__all__ = ["CASES"]


def r_peer(name, package, frame, folder, call, setup="", repeats=1):
    return {name: in_r(frame, folder, f"{{library({package})}}", call, repeats, setup)} if has_r(package) else {}


@case("smooths, three, 1M rows", 1_000_000, 3, "gaussian")
@case("smooths, six skewed, 150,000 rows", 150_000, 6, "gaussian", skewed=True)
@case("smooths, two, 500 rows", 500, 2, "gaussian")
@case("smooths, three, logistic, 300,000 rows", 300_000, 3, "binomial")
def smooths(rows, count, family, folder, skewed=False):
    random = np.random.default_rng(0)
    x = random.beta(1, 4 if skewed else 1, (count, rows))
    shapes = (lambda x: 2 * np.sin(np.pi * x), lambda x: np.exp(2 * x) - 4, lambda x: np.cos(9 * x))
    signal = sum(shapes[at % 3](own) for at, own in enumerate(x))
    y = signal + random.normal(0, 2, rows) if family == "gaussian" else 1 * (signal + random.logistic(size=rows) > 0)
    frame, right = (
        pd.DataFrame(dict(zip(names(count), x)) | {"y": y}),
        " + ".join(f"s({name})" for name in names(count)),
    )
    fit = f"bam(y ~ {right}, {family}, d, discrete = TRUE, nthreads = parallel::detectCores())"
    fit = fit if rows > 1000 else f"gam(y ~ {right}, {family}, d, method = 'REML')"
    peer = r_peer(f"R mgcv {fit[:3]}", "mgcv", frame, folder, f"deviance({fit})")
    return {"ours": lambda: lw.glm(f"y ~ {right}", frame, family).deviance} | peer


@case("lasso, 10 folds, 200,000 rows by 100", 200_000, 100)
@case("lasso, 10 folds, 30,000 rows by 250", 30_000, 250)
@case("lasso, 10 folds, 500 rows by 3,000", 500, 3000)
@case("lasso, 10 folds, 150 rows by 1,000", 150, 1000)
@case("lasso, 10 folds, 400 rows by 12", 400, 12)
@case("lasso, 10 folds, logistic, 20,000 rows by 60", 20_000, 60, family="binomial")
def lasso(rows, count, folder, family="gaussian"):
    frame, random = numbers(rows, count)[names(count)], np.random.default_rng(1)
    x = frame.to_numpy()
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    signal = x[:, :20] @ np.append(1.5, random.normal(0, 0.5, min(count, 20) - 1))
    y = signal + random.normal(size=rows) if family == "gaussian" else 1 * (signal + random.logistic(size=rows) > 0)
    frame = pd.concat([frame, pd.Series(y, name="y")], axis=1)
    call = f"coef(cv.glmnet(x, d$y, family = '{family}'), 'lambda.min')[2]"
    calls = {"ours": lambda: lw.lasso("y ~ .", frame, family=family).params.iloc[1]}
    if family == "gaussian":
        calls["scikit-learn"] = lambda: linear_model.LassoCV(cv=10).fit(x, y).coef_[0] / frame.x0.std(ddof=0)
    return calls | r_peer("R glmnet", "glmnet", frame, folder, call, "x <- as.matrix(d[-ncol(d)])")


def with_long_tails(rows, count):
    frame = numbers(rows, count).drop(columns="event")
    frame["y"] += np.random.default_rng(2).standard_t(2, rows) * np.exp((frame.x1 - frame.x1.mean()) / 3)
    return frame


@case("quantile, median, 1M rows by 10", 1_000_000, 10, 0.5)
@case("quantile, 0.9, 200,000 rows by 30", 200_000, 30, 0.9)
@case("quantile, median, 3M rows by 3", 3_000_000, 3, 0.5)
@case("quantile, median, 500 rows by 5", 500, 5, 0.5)
def quantile(rows, count, q, folder):
    frame, setup = with_long_tails(rows, count), "x <- cbind(1, as.matrix(d[-ncol(d)]))"
    calls = {"ours": lambda: lw.quantile(formula(count), frame, q).params.iloc[1]}
    if rows < 1000:
        call = f"coef(summary(rq({formula(count)}, {q}, d), se = 'nid'))[2, 1]"
        return calls | r_peer("R quantreg", "quantreg", frame, folder, call, repeats=50)
    call = f"suppressWarnings(rq.fit.pfn(x, d$y, {q}))$coefficients[2]"
    return calls | r_peer("R quantreg pfn, without errors", "quantreg", frame, folder, call, setup)


@case("huber, 1M rows by 10", 1_000_000, 10)
@case("huber, 150,000 rows by 40", 150_000, 40)
@case("huber, 500 rows by 5", 500, 5)
def huber(rows, count, folder):
    frame = with_long_tails(rows, count)
    x, y = frame[names(count)].to_numpy(), frame.y.to_numpy()
    centred = x - x.mean(axis=0)
    return {
        "ours": lambda: lw.huber(formula(count), frame).params.iloc[1],
        "scikit-learn, without errors": lambda: linear_model.HuberRegressor(alpha=0).fit(centred, y).coef_[0],
        "statsmodels": lambda: sm.RLM(y, sm.add_constant(x)).fit().params[1],
    }


@case("bayes, logistic, 10,000 rows by 10", 10_000, 10)
@case("bayes, logistic, 100,000 rows by 5", 100_000, 5)
@case("bayes, logistic, 200 rows by 5", 200, 5)
def bayes(rows, count, folder):
    """NUTS gets the same priors, columns that suit it, and 6,400 draws: as many as our precision would take if they
    were independent. Its warm-up and its compiling are not counted."""
    import jax
    import numpyro
    from numpyro import distributions, infer

    frame = numbers(rows, count)
    x = frame[names(count)].to_numpy()
    x = jax.numpy.array(np.column_stack([(x - x.mean(axis=0)) / x.std(axis=0), np.ones(rows)]))

    def model():
        slopes = numpyro.sample("b", distributions.Normal(0, 2.5).expand([count + 1]))
        numpyro.sample("y", distributions.Bernoulli(logits=x @ slopes), obs=frame.event.to_numpy())

    kernel = infer.NUTS(model, dense_mass=True)
    warm = infer.MCMC(kernel, num_warmup=500, num_samples=1, progress_bar=False)
    warm.run(jax.random.key(0))

    @jax.jit
    def chain(state):
        return jax.lax.scan(lambda own, _: (own := kernel.sample(own, (), {}), own.z["b"]), state, length=6400)[1]

    chain(warm.last_state).block_until_ready()

    def peer():
        start, draws = time.perf_counter(), np.array(chain(warm.last_state))
        return Timed(time.perf_counter() - start, draws[:, 0].mean() / frame.x0.std(ddof=0))

    return {
        "ours": lambda: lw.bayes(formula(count, "event"), frame, family="binomial").params.iloc[1],
        "NumPyro NUTS": peer,
    }
