"""A fitted model as JSON. `docs/saved-models.md` describes the format; any change to it needs a new version."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any, TypeVar

from leastwise.contract.fit import Fit
from leastwise.contract.model import MODELS
from leastwise.design.coding import Factor
from leastwise.design.design import Design
from leastwise.design.expressions import Recurrence
from leastwise.design.grouping import Grouping
from leastwise.design.moments import Gram
from leastwise.design.splines import Spline
from leastwise.design.structure import structure_of
from leastwise.engine.absorption import Links
from leastwise.engine.groups import NO_GROUPS, AbsorbedEffects, FactorEffects, GroupEffects
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Expression, Formula, parse, side_formula, with_exposure
from leastwise.formula.parser import with_every_level, with_markers, with_sizes
from leastwise.present.text import Naming
from leastwise.results.migrations import upgraded
from leastwise.results.tags import decoded, encoded
from leastwise.sources import Column
from leastwise.sources.mending import Mending, Relabelling
from leastwise.uncertainty.covariance import COVARIANCES, Covariance, Unread

FORMAT, VERSION = "leastwise model", 4
T = TypeVar("T")
_SHARED = {own.name for own in fields(Fit)}


def dumps(model: dict[str, Any]) -> str:
    model = encoded(model)
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(model), "model": model}
    return json.dumps(document, allow_nan=False) + "\n"


def model_fields(fit: Fit, naming: Naming, largest_leverage: float) -> dict[str, Any]:
    return design_fields(fit.design) | {
        "cross_products": fit.gram.raw,
        "nobs": fit.nobs,
        "dropped": fit.dropped,
        "ranges": list(fit.ranges.items()),
        "largest_leverage": largest_leverage,
        "units": list(naming.units.items()),
        "labels": list(naming.labels.items()),
        "fit": _fit_fields(fit),
    }


def design_fields(design: Design) -> dict[str, Any]:
    groupings = [own.compacted() for own in design.groupings]
    return {
        "formula": design.formula.text,
        "exposure": design.formula.exposure,
        "dot": design.formula.dot,
        "numbers": [(name, asdict(column)) for name, column in design.numbers.items()],
        "texts": [(name, asdict(column)) for name, column in design.texts.items()],
        "levels": [factor.levels for factor in design.factors],
        "transforms": [design.learned[inner] for inner in design.structure.to_learn],
        "splines": [(design.learned[own].knots, design.learned[own].means) for own in _splines(design.formula)],
        "every_level": design.formula.every_level,
        "mending": [list(design.mending.medians.items()), design.mending.marked, list(design.mending.factors.items())],
        "centres": design.centres,
        "roundings": design.roundings,
        "eliminates": design.eliminated is not None,
        "columns": [column.name for column in design.columns],
        "groupings": [{"levels": [factor.levels for factor in own.factors], "keys": own.keys} for own in groupings],
        "sides": list(map(design_fields, design.sides)),
    }


def _splines(formula: Formula) -> list[Expression]:
    return [variable.spline for variable in formula.variables if variable.spline]


def _fit_fields(fit: Fit) -> dict[str, Any]:
    state = [own.name for own in fields(fit) if own.name not in _SHARED and own.metadata.get("saved", True)]
    return {
        "model": fit.model.name,
        "options": fit.model.options,
        "solutions": list(map(_solution_fields, fit.solutions)),
        "covariance": _covariance_fields(fit.covariance),
        "measures": dict(fit.measures),
        "notes": [(note.text, note.serious) for note in fit.notes],
        "state": {name: _state_fields(getattr(fit, name)) for name in state},
    }


def _covariance_fields(covariance: Covariance) -> dict[str, Any]:
    own = {field.name: getattr(covariance, field.name) for field in fields(covariance)}
    inner = {name: _covariance_fields(value) for name, value in own.items() if isinstance(value, Covariance)}
    return own | inner | {"kind": covariance.kind, "between": bool(covariance.between)}


def _state_fields(value: Any) -> dict[str, Any]:
    if isinstance(value, Fit):
        return {"fit": _fit_fields(value)}
    return {"solution": _solution_fields(value)} if isinstance(value, Solution) else {"value": value}


def _solution_fields(solution: Solution) -> dict[str, Any]:
    """The groups' table is dense, and follows from their means, which are as sparse as the data."""
    groups, saved = solution.groups, None
    if isinstance(groups, AbsorbedEffects):
        saved = {own.name: getattr(groups, own.name) for own in fields(groups) if own.name != "design"}
    elif isinstance(groups, FactorEffects):
        table = groups.table if groups.means is None else groups.table[:, :1]
        saved = {"table": table, "variance": groups.variance, "means": groups.means}
    return {"table": solution.table, "kept": solution.kept, "groups": saved, "penalty": solution.penalty}


def loads(text: bytes, where: str, build: Callable[[dict[str, Any]], T]) -> T:
    """`build` is given the fields, in the terms of the current version."""
    damaged = LeastwiseError(f"The model in {where} is damaged or cut off. Restore a copy, or fit and save it again.")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        if FORMAT.encode() in text[:100] or not text.strip():
            raise damaged from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LeastwiseError(f"{where} is not a saved leastwise model. Give a file written by save() or --save.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise LeastwiseError(
            f"{where} has format version {version}, which is newer than this release's {VERSION}. Upgrade leastwise."
        )
    try:
        if version not in range(1, VERSION + 1) or document["sha256"] != _checksum(document["model"]):
            raise damaged
        model = decoded(document["model"])
        return build(upgraded(model, document["version"]))
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, MemoryError):
        raise damaged from None


def model_from(model: dict[str, Any]) -> tuple[Fit, Naming, float]:
    design = design_from(model)
    fit = _fit(model["fit"], model, design)
    if len(fit.coefficients) != len(design.names):
        raise ValueError("The solution is not this design's.")
    return fit, Naming(dict(model["units"]), dict(model["labels"])), model["largest_leverage"]


def design_from(saved: dict[str, Any], formula: Formula | None = None) -> Design:
    numbers = {name: Column(**column) for name, column in saved["numbers"]}
    texts = {name: Column(**column) for name, column in saved["texts"]}
    formula = formula or with_exposure(parse(saved["formula"], saved["dot"] or ()), saved["exposure"])
    medians, marked, factors = saved["mending"]
    formula = with_markers(formula, marked)
    splines = {own: Spline(own.value, *state) for own, state in zip(_splines(formula), saved["splines"], strict=True)}
    formula = with_sizes(formula, tuple((own, splines[own.spline].size) for own in formula.smooths if own.spline))
    structure = structure_of(with_every_level(formula) if saved["every_level"] else formula, frozenset(numbers))
    transforms = zip(structure.to_learn, saved["transforms"], strict=True)
    design = Design(
        structure,
        numbers,
        texts,
        tuple(Factor(*pair) for pair in zip(structure.factors, saved["levels"], strict=True)),
        {inner: Recurrence(*state) for inner, state in transforms} | splines,
        saved["centres"],
        saved["roundings"],
        saved["eliminates"],
        tuple(Grouping.of(by, **own) for by, own in zip(formula.groupings, saved["groupings"], strict=True)),
        tuple(design_from(own, side_formula(term)) for term, own in zip(formula.random, saved["sides"], strict=True)),
        Mending(dict(medians), marked, {name: Relabelling(*own) for name, own in factors}),
    )
    if tuple(column.name for column in design.columns) != saved["columns"]:
        raise ValueError("The columns are not this formula's.")
    return design


def _covariance(saved: dict[str, Any]) -> Covariance:
    own: Any = {name: _covariance(value) if isinstance(value, dict) else value for name, value in saved.items()}
    return COVARIANCES[own.pop("kind")](**own | {"between": Unread() if saved["between"] else None})


def _fit(saved: dict[str, Any], shared: dict[str, Any], design: Design) -> Fit:
    def state(kind: str, value: Any) -> Any:
        return (
            _fit(value, shared, design) if kind == "fit" else _solution(value, design) if kind == "solution" else value
        )

    options = dict(saved["options"])
    model = MODELS[saved["model"]](options)(**options)
    return model.fit_type(
        model=model,
        solutions=tuple(_solution(own, design) for own in saved["solutions"]),
        covariance=_covariance(saved["covariance"]),
        gram=Gram(shared["cross_products"]),
        nobs=shared["nobs"],
        dropped=shared["dropped"],
        measures=saved["measures"],
        ranges=dict(shared["ranges"]),
        notes=tuple(Note(*note) for note in saved["notes"]),
        **{name: state(*own.popitem()) for name, own in saved["state"].items()},
    )


def _solution(saved: dict[str, Any], design: Design) -> Solution:
    groups: GroupEffects = NO_GROUPS
    if (own := saved["groups"]) and design.absorbs:
        groups = AbsorbedEffects(design, **own | {"links": Links(*own["links"])})
    elif own and own["means"] is None:
        groups = FactorEffects(design, own["table"], own["variance"])
    elif own:
        groups = FactorEffects.of(design, own["means"], own["variance"], saved["table"]).at(own["table"][:, 0])
    return Solution(design, saved["table"], saved["kept"], groups, saved["penalty"])


def _checksum(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
