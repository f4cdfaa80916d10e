"""A fitted model as JSON. `docs/saved-models.md` describes the format; any change to it needs a new version."""

import hashlib
import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from leastwise.design.coding import Factor
from leastwise.design.design import Design
from leastwise.design.expressions import Recurrence
from leastwise.design.moments import Gram
from leastwise.design.structure import structure_of
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import parse
from leastwise.models.covariance import Covariance, Unread
from leastwise.models.fit import Fit, Options
from leastwise.models.posterior import Posterior
from leastwise.models.solution import Solution
from leastwise.numerics.doubledouble import DD
from leastwise.numerics.sums import sparse
from leastwise.present.text import Naming
from leastwise.sources import Column

FORMAT, VERSION = "leastwise model", 1
_COVARIANCE = ("name", "df", "directions", "levels", "cross", "blind", "blind_levels")
_POSTERIOR = (*_COVARIANCE, "axes", "masses", "sigmas", "offsets", "variances", "priors")


def dumps(fit: Fit, naming: Naming, largest_leverage: float) -> str:
    design = fit.design
    model = _encoded(
        {
            "formula": design.formula.text,
            "dot": design.formula.dot,
            "numbers": [(name, _column_fields(column)) for name, column in design.numbers.items()],
            "texts": [(name, _column_fields(column)) for name, column in design.labels.items()],
            "stated_units": [(name, column.unit) for name, column in design.numbers.items()],
            "levels": [factor.levels for factor in design.factors],
            "transforms": [design.learned[inner] for inner in design.structure.to_learn],
            "centres": design.centres,
            "roundings": design.roundings,
            "eliminated": design.eliminated,
            "columns": [column.name for column in design.columns],
            "cross_products": fit.gram.raw,
            "nobs": fit.nobs,
            "dropped": fit.dropped,
            "ranges": list(fit.ranges.items()),
            "largest_leverage": largest_leverage,
            "units": list(naming.units.items()),
            "labels": list(naming.labels.items()),
            "fit": _fit_fields(fit),
            "least_squares": fit.least_squares and _fit_fields(fit.least_squares),
        }
    )
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(model), "model": model}
    return json.dumps(document, allow_nan=False) + "\n"


def _column_fields(column: Column) -> dict[str, Any]:
    return {name: value for name, value in asdict(column).items() if name != "unit"}


def _fit_fields(fit: Fit) -> dict[str, Any]:
    solution, covariance = fit.solution, _POSTERIOR if fit.model == "bayes" else _COVARIANCE
    return {
        "model": fit.model,
        "options": asdict(fit.options) | {"priors": list(fit.options.priors.items())},
        "solution": {name: getattr(solution, name) for name in ("working", "kept", "by_level", "level_variance")},
        "covariance": {name: getattr(fit.covariance, name) for name in covariance}
        | ({"between": "unread"} if fit.covariance.between else {}),
        "measures": dict(fit.measures),
        "notes": [(note.text, note.serious) for note in fit.notes],
    }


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
        if version != VERSION or document["sha256"] != _checksum(document["model"]):
            raise damaged
        model = _decoded(document["model"])
        design = _design(model)
        plain = model["least_squares"] and _fit(model["least_squares"], model, design, None)
        fit = _fit(model["fit"], model, design, plain)
        names = tuple(column.name for column in design.columns)
        if names != model["columns"] or len(fit.coefficients) != len(design.names):
            raise damaged
        return fit, Naming(dict(model["units"]), dict(model["labels"])), model["largest_leverage"]
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise damaged from None


def _design(model: dict[str, Any]) -> Design:
    units = dict(model.get("stated_units", ()))
    numbers = {name: Column(**column, unit=units.get(name)) for name, column in model["numbers"]}
    texts = {name: Column(**column) for name, column in model["texts"]}
    structure = structure_of(parse(model["formula"], model["dot"] or ()), frozenset(numbers))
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
        model["eliminated"] is not None,
    )


def _fit(fields: dict[str, Any], model: dict[str, Any], design: Design, least_squares: Fit | None) -> Fit:
    between = {"between": Unread()} if "between" in fields["covariance"] else {}
    return Fit(
        fields["model"],
        Options(**fields["options"] | {"priors": dict(fields["options"]["priors"])}),
        Solution(design, **fields["solution"]),
        (Posterior if fields["model"] == "bayes" else Covariance)(**fields["covariance"] | between),
        Gram(model["cross_products"]),
        model["nobs"],
        model["dropped"],
        fields["measures"],
        dict(model["ranges"]),
        tuple(Note(*note) for note in fields["notes"]),
        least_squares,
    )


def _checksum(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _encoded(value: Any) -> Any:
    """Users' names never become keys, so a key that starts with $ can only be one of these tags."""
    if isinstance(value, DD):
        return {"$sum": [_encoded(value.hi), _encoded(value.lo)]}
    if isinstance(value, np.ndarray):
        flat = value.ravel().tolist()
        return {
            "$array": flat if np.isfinite(value).all() else _encoded(flat),
            "shape": list(value.shape),
            "type": value.dtype.kind,
        }
    if hasattr(value, "tocsr"):
        rows = value.tocsr()
        return {"$sparse": _encoded([rows.data, rows.indices, rows.indptr]), "shape": list(map(int, value.shape))}
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(item) if isinstance(item, list | dict) else item for item in value)
    if not isinstance(value, dict):
        return value
    fields = {key: _decoded(item) for key, item in value.items()}
    if "$sum" in fields:
        return DD(*fields["$sum"])
    if "$array" in fields:
        return np.array(fields["$array"], {"f": float, "i": int, "b": bool}[fields["type"]]).reshape(fields["shape"])
    if "$sparse" in fields:
        matrix = sparse().csr_array(fields["$sparse"], shape=fields["shape"])
        matrix.check_format()
        return matrix
    return float(fields["$float"]) if "$float" in fields else fields
