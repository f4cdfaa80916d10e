"""A fitted model as JSON. `docs/saved-models.md` describes the format; any change to it needs a new version."""

import hashlib
import json
from dataclasses import asdict, fields
from typing import Any

from leastwise.contract.fit import Fit
from leastwise.contract.model import MODELS
from leastwise.design.coding import Factor
from leastwise.design.design import Design
from leastwise.design.expressions import Recurrence
from leastwise.design.moments import Gram
from leastwise.design.structure import structure_of
from leastwise.engine.groups import NO_GROUPS, FactorEffects, GroupEffects
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import parse, with_exposure
from leastwise.present.text import Naming
from leastwise.results.tags import decoded, encoded
from leastwise.results.version_one import upgraded
from leastwise.sources import Column
from leastwise.uncertainty.covariance import Covariance, Unread
from leastwise.uncertainty.posterior import Posterior

FORMAT, VERSION = "leastwise model", 2
_SHARED = {own.name for own in fields(Fit)}


def dumps(fit: Fit, naming: Naming, largest_leverage: float) -> str:
    design = fit.design
    model = encoded(
        {
            "formula": design.formula.text,
            "exposure": design.formula.exposure,
            "dot": design.formula.dot,
            "numbers": [(name, asdict(column)) for name, column in design.numbers.items()],
            "texts": [(name, asdict(column)) for name, column in design.texts.items()],
            "levels": [factor.levels for factor in design.factors],
            "transforms": [design.learned[inner] for inner in design.structure.to_learn],
            "centres": design.centres,
            "roundings": design.roundings,
            "eliminates": design.eliminated is not None,
            "columns": [column.name for column in design.columns],
            "cross_products": fit.gram.raw,
            "nobs": fit.nobs,
            "dropped": fit.dropped,
            "ranges": list(fit.ranges.items()),
            "largest_leverage": largest_leverage,
            "units": list(naming.units.items()),
            "labels": list(naming.labels.items()),
            "fit": _fit_fields(fit),
        }
    )
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(model), "model": model}
    return json.dumps(document, allow_nan=False) + "\n"


def _fit_fields(fit: Fit) -> dict[str, Any]:
    covariance = {own.name: getattr(fit.covariance, own.name) for own in fields(fit.covariance)}
    return {
        "model": fit.model.name,
        "options": fit.model.options,
        "solutions": list(map(_solution_fields, fit.solutions)),
        "posterior": fit.covariance.credible,
        "covariance": covariance | {"between": bool(fit.covariance.between)},
        "measures": dict(fit.measures),
        "notes": [(note.text, note.serious) for note in fit.notes],
        "state": {own.name: _state_fields(getattr(fit, own.name)) for own in fields(fit) if own.name not in _SHARED},
    }


def _state_fields(value: Any) -> dict[str, Any]:
    if isinstance(value, Fit):
        return {"fit": _fit_fields(value)}
    return {"solution": _solution_fields(value)} if isinstance(value, Solution) else {"value": value}


def _solution_fields(solution: Solution) -> dict[str, Any]:
    """The groups' table is dense, and follows from their means, which are as sparse as the data."""
    groups, saved = solution.groups, None
    if isinstance(groups, FactorEffects):
        table = groups.table if groups.means is None else groups.table[:, :1]
        saved = {"table": table, "variance": groups.variance, "means": groups.means}
    return {"table": solution.table, "kept": solution.kept, "groups": saved}


def loads(text: bytes, where: str) -> tuple[Fit, Naming, float]:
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
        if version not in (1, VERSION) or document["sha256"] != _checksum(document["model"]):
            raise damaged
        model = decoded(document["model"])
        model = upgraded(model) if version == 1 else model
        design = _design(model)
        fit = _fit(model["fit"], model, design)
        names = tuple(column.name for column in design.columns)
        if names != model["columns"] or len(fit.coefficients) != len(design.names):
            raise damaged
        return fit, Naming(dict(model["units"]), dict(model["labels"])), model["largest_leverage"]
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, MemoryError):
        raise damaged from None


def _design(model: dict[str, Any]) -> Design:
    numbers = {name: Column(**column) for name, column in model["numbers"]}
    texts = {name: Column(**column) for name, column in model["texts"]}
    structure = structure_of(
        with_exposure(parse(model["formula"], model["dot"] or ()), model["exposure"]), frozenset(numbers)
    )
    factors = tuple(Factor(*pair) for pair in zip(structure.factors, model["levels"], strict=True))
    learned = {inner: Recurrence(*state) for inner, state in zip(structure.to_learn, model["transforms"], strict=True)}
    return Design(
        structure,
        numbers,
        texts,
        factors,
        learned,
        model["centres"],
        model["roundings"],
        model["eliminates"],
    )


def _fit(saved: dict[str, Any], shared: dict[str, Any], design: Design) -> Fit:
    def state(kind: str, value: Any) -> Any:
        return (
            _fit(value, shared, design) if kind == "fit" else _solution(value, design) if kind == "solution" else value
        )

    options = dict(saved["options"])
    model = MODELS[saved["model"]](options)(**options)
    between = Unread() if saved["covariance"]["between"] else None
    return model.fit_type(
        model=model,
        solutions=tuple(_solution(own, design) for own in saved["solutions"]),
        covariance=(Posterior if saved["posterior"] else Covariance)(**saved["covariance"] | {"between": between}),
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
    if (own := saved["groups"]) and own["means"] is None:
        groups = FactorEffects(design, own["table"], own["variance"])
    elif own:
        groups = FactorEffects.of(design, own["means"], own["variance"], saved["table"]).at(own["table"][:, 0])
    return Solution(design, saved["table"], saved["kept"], groups)


def _checksum(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
