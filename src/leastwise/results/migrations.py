"""A saved model of an earlier format, brought up to date one version at a time."""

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


def upgraded(model: dict[str, Any], version: int) -> dict[str, Any]:
    for step in (_from_one, _from_two, _from_three)[version - 1 :]:
        model = step(model)
    return model


def _from_three(model: dict[str, Any]) -> dict[str, Any]:
    if groups := model.get("per_group"):
        singles = [(group, _from_three(own)) for group, own in groups["singles"]]
        design = groups["design"] and _design_from_three(groups["design"])
        return {"per_group": groups | {"design": design, "singles": singles}}
    return _design_from_three(model) | {"fit": _fit_from_three(model["fit"])}


def _design_from_three(old: dict[str, Any]) -> dict[str, Any]:
    return old | {
        "splines": (),
        "every_level": False,
        "mending": ((), (), ()),
        "sides": list(map(_design_from_three, old["sides"])),
    }


def _fit_from_three(old: dict[str, Any]) -> dict[str, Any]:
    def held(kind: str, value: Any) -> Any:
        return _fit_from_three(value) if kind == "fit" else value | {"penalty": None} if kind == "solution" else value

    state = {name: {kind: held(kind, value) for kind, value in own.items()} for name, own in old["state"].items()}
    return old | {"solutions": [held("solution", own) for own in old["solutions"]], "state": state}


def _from_two(model: dict[str, Any]) -> dict[str, Any]:
    return model | {"groupings": (), "sides": (), "fit": _fit_from_two(model["fit"])}


def _fit_from_two(old: dict[str, Any]) -> dict[str, Any]:
    state = {name: {"fit": _fit_from_two(own["fit"])} if "fit" in own else own for name, own in old["state"].items()}
    return old | {"covariance": old["covariance"] | {"kind": "posterior" if old["posterior"] else ""}, "state": state}


def _from_one(model: dict[str, Any]) -> dict[str, Any]:
    units, fit = dict(model.get("stated_units", ())), _fit_from_one(model["fit"])
    if model["least_squares"]:
        fit["state"] = {"least_squares": {"fit": _fit_from_one(model["least_squares"])}}
    numbers = [(name, column | {"unit": units.get(name)}) for name, column in model["numbers"]]
    return model | {"numbers": numbers, "exposure": None, "eliminates": model["eliminated"] is not None, "fit": fit}


def _fit_from_one(old: dict[str, Any]) -> dict[str, Any]:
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
