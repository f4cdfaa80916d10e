"""What JSON lacks, as tagged objects: arrays, sparse matrices, double-doubles and numbers that are not finite."""

import base64
import math
from typing import Any

import numpy as np

from leastwise.numerics.doubledouble import DD
from leastwise.numerics.sums import sparse

_READABLE = 1_000  # A larger array is written as bytes, which is many times as fast.
_MOST_CELLS = 1 << 29
_TYPES = {"f": "<f8", "i": "<i8", "b": "?"}


def encoded(value: Any) -> Any:
    if isinstance(value, DD):
        return {"$sum": [encoded(value.hi), encoded(value.lo)]}
    if isinstance(value, np.ndarray):
        return _encoded_array(value) | {"shape": list(value.shape), "type": value.dtype.kind}
    if hasattr(value, "tocsr"):
        rows = value.tocsr()
        return {"$sparse": encoded([rows.data, rows.indices, rows.indptr]), "shape": list(map(int, value.shape))}
    if isinstance(value, dict):
        if any(key.startswith("$") for key in value):  # A user's name, which must not pass for a tag.
            return {"$pairs": encoded(list(value.items()))}
        return {key: encoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) is str else encoded(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _encoded_array(array: Any) -> dict[str, Any]:
    flat = array.ravel()
    if flat.size <= _READABLE:
        return {"$array": flat.tolist() if np.isfinite(flat).all() else encoded(flat.tolist())}
    if 3 * np.count_nonzero(flat) < flat.size:
        return {"$nonzero": encoded([places := np.flatnonzero(flat), flat[places]])}
    return {"$bytes": base64.b64encode(flat.astype(_TYPES[flat.dtype.kind]).tobytes()).decode()}


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(decoded(item) if isinstance(item, list | dict) else item for item in value)
    if not isinstance(value, dict):
        return value
    fields = {key: decoded(item) for key, item in value.items()}
    if "$sum" in fields:
        return DD(*fields["$sum"])
    if "$pairs" in fields:
        return dict(fields["$pairs"])
    if fields.keys() & {"$array", "$nonzero", "$bytes"}:
        return _decoded_array(fields, _TYPES[fields["type"]]).reshape(fields["shape"])
    if "$sparse" in fields:
        matrix = sparse().csr_array(fields["$sparse"], shape=fields["shape"])
        matrix.check_format()
        return matrix
    return float(fields["$float"]) if "$float" in fields else fields


def _decoded_array(fields: dict[str, Any], kind: str) -> Any:
    if "$array" in fields:
        return np.array(fields["$array"], kind)
    if "$bytes" in fields:
        return np.frombuffer(bytearray(base64.b64decode(fields["$bytes"])), kind)
    if (size := math.prod(fields["shape"])) > _MOST_CELLS:
        raise ValueError("No model has an array this large.")
    flat = np.zeros(size, kind)
    flat.put(*fields["$nonzero"])
    return flat
