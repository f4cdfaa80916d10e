"""A saved model of format version 1, in the terms of version 2."""

from typing import Any

_UNSET: dict[str, Any] = {
    "weights": None,
    "cov": "classical",
    "lags": None,
    "cluster": None,
    "event": None,
    "firth": False,
    "priors": {},
}
_RENAMED = {"levels": "groups", "blind_levels": "blind_groups"}


def upgraded(model: dict[str, Any]) -> dict[str, Any]:
    units, fit = dict(model.get("stated_units", ())), _fit(model["fit"])
    if model["least_squares"]:
        fit["state"] = {"least_squares": {"fit": _fit(model["least_squares"])}}
    numbers = [(name, column | {"unit": units.get(name)}) for name, column in model["numbers"]]
    return model | {"numbers": numbers, "exposure": None, "eliminates": model["eliminated"] is not None, "fit": fit}


def _fit(old: dict[str, Any]) -> dict[str, Any]:
    given = old["options"] | {"priors": dict(old["options"]["priors"])}
    options = {name: value for name, value in given.items() if value != _UNSET[name]}
    if old["model"] != "bayes":
        options.pop("priors", None)
    if old["model"] == "logit" and "weights" in options:  # It took them as counts.
        options["freq_weights"] = options.pop("weights")
    solution, groups = old["solution"], None
    if solution["by_level"] is not None:
        groups = {"table": solution["by_level"], "variance": solution["level_variance"], "means": None}
    covariance = {_RENAMED.get(name, name): value for name, value in old["covariance"].items()}
    return old | {
        "options": options,
        "solutions": [{"table": solution["working"], "kept": solution["kept"], "groups": groups}],
        "posterior": old["model"] == "bayes",
        "covariance": covariance | {"between": "between" in covariance},
        "state": {},
    }
