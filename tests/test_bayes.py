import numpy as np
import pandas as pd
import pytest
from support import close, notes, refused

import leastwise as lw


@pytest.fixture
def small(random):
    x, g = random.uniform(10, 20, 14), np.arange(14) % 2
    return pd.DataFrame({"x": x, "g": g, "y": 40 + 0.8 * x + 3 * g + random.normal(0, 2, 14)})


@pytest.mark.parametrize("given", [{}, {"x": lw.Normal(-0.5, 0.3)}])
def test_the_posterior_is_an_independent_samplers(small, given, random):
    """Metropolis on the model as the manual states it, in many chains at once."""
    design, y = np.column_stack([np.ones(14), small[["x", "g"]] - small[["x", "g"]].mean()]), small.y.to_numpy()
    means, spreads = np.array([y.mean(), 0, 0]), 2.5 * small.y.std() / np.array([1, small.x.std(), small.g.std()])
    if given:
        means[1], spreads[1] = -0.5, 0.3

    def log_density(state):
        beta, log_sigma = state[:, :3], state[:, 3]
        misfit = np.square(y - beta @ design.T).sum(axis=1) * np.exp(-2 * log_sigma) + np.square(
            (beta - means) / spreads
        ).sum(axis=1)
        return -13 * log_sigma - misfit / 2 - np.exp(log_sigma) / small.y.std()

    state = np.tile([y.mean(), 0.3, 3, 1], (8000, 1))
    height = log_density(state)
    for _ in range(300):
        trial = state + random.normal(size=state.shape) * [0.7, 0.25, 1.4, 0.25]
        accept = np.log(random.random(len(state))) < (trial_height := log_density(trial)) - height
        state[accept], height[accept] = trial[accept], trial_height[accept]
    state[:, 0] -= state[:, 1:3] @ small[["x", "g"]].mean()
    draws, sigma = state[:, :3], np.exp(state[:, 3])

    fit, error = lw.bayes("y ~ x + g", small, priors=given), 4 / np.sqrt(len(state))
    assert (np.abs(fit.params - draws.mean(axis=0)) < error * fit.bse).all()
    assert (np.abs(fit.bse / draws.std(axis=0) - 1) < error).all() and abs(
        fit.sigma - sigma.mean()
    ) < error * sigma.std()
    ends = fit.conf_int(0.2).to_numpy().T
    assert (np.abs([(draws < ends[0]).mean(axis=0) - 0.1, (draws > ends[1]).mean(axis=0) - 0.1]) < 0.3 * error).all()
    assert abs(fit.probability("g > 4 * x") - np.mean(draws[:, 2] > 4 * draws[:, 1])) < error / 2
    assert abs(fit.probability("2 < g < 4") - np.mean(np.abs(draws[:, 2] - 3) < 1)) < error / 2
    new = draws @ [1, 25, 1] + sigma * random.normal(size=len(sigma))
    assert abs(np.mean(new > fit.prediction_table({"x": 25, "g": 1}, alpha=0.2)["pi_upper"].item()) - 0.1) < 0.3 * error


def test_wide_priors_give_least_squares(penguins):
    formula = "body_mass_g ~ flipper_length_mm * species"
    want = lw.ols(formula, penguins)
    fit = lw.bayes(formula, penguins, priors=dict.fromkeys(want.params.index, lw.Normal(0, 1e9)))
    close(fit.params, want.params)
    close(fit.bse / want.bse, np.ones(6), 2)
    close(fit.effects()["estimate"], want.effects()["estimate"])


def test_intervals_cover_on_data_drawn_from_the_prior(random):
    priors, covered = {"Intercept": lw.Normal(1, 1), "x": lw.Normal(-2, 0.4)}, []
    for _ in range(600):
        truth, x = random.normal([1, -2], [1, 0.4]), random.normal(size=12)
        ends = lw.bayes(
            "y ~ x", {"x": x, "y": truth[0] + truth[1] * x + random.normal(0, random.exponential(2), 12)}, priors=priors
        ).conf_int()
        covered.append((ends[0] < truth) & (truth < ends[1]))
    assert (np.abs(np.mean(covered, axis=0) - 0.95) < 0.027).all()


@pytest.mark.parametrize("right", ["x + I(x^2)", "I(x^2) + x + C(g)", "x * g", "C(g) / x", "0 + C(g) + x"])
def test_defaults_do_not_depend_on_origins_or_units(right, small):
    near, far = (
        lw.bayes(f"y ~ {right}", small),
        lw.bayes(f"y ~ {right}", small.assign(x=small.x * 3 + 2000, y=small.y * 10 - 7e5)),
    )
    close(far.fittedvalues, near.fittedvalues * 10 - 7e5, 11)
    close(far.sigma, near.sigma * 10, 9)


def test_draws_repeat_and_follow_the_posterior(small):
    fit = lw.bayes("y ~ x + g", small)
    draws = fit.draws(40_000, seed=3)
    assert draws.equals(fit.draws(40_000, seed=3)) and list(draws) == ["Intercept", "x", "g", "sigma"]
    assert (np.abs(draws.mean()[:3] - fit.params) < 0.02 * fit.bse).all()
    close([*draws.std()[:3], draws.sigma.mean()], [*fit.bse, fit.sigma], 1.7)


def test_a_conflict_between_prior_and_data_is_told(penguins):
    formula = "body_mass_g ~ flipper_length_mm"
    fit = lw.bayes(formula, penguins, priors={"flipper_length_mm": lw.Normal(10, 2)})
    assert "conflict over flipper_length_mm" in notes(fit) and "conflict" not in notes(lw.bayes(formula, penguins))
    assert all(word in fit.summary() for word in ("prior", "data alone", "posterior", "10.00 (2.00)", "49.69 (1.52)"))
    refused(lambda: lw.bayes(formula, penguins, priors={"flipper": lw.Normal(0, 1)}), "flipper_length_mm")
    refused(lambda: lw.Normal(0, 0), "positive")
    refused(lambda: fit.probability("flipper_length_mm = 0"), "inequality")
