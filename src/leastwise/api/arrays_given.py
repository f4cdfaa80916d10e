"""Arrays, as the formula and the table that a fit takes."""

from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.formula import spell
from leastwise.sources.opening import columns_of_array
from leastwise.wording import unused

_BY_ROW = ("weights", "freq_weights", "survey_weights", "cluster")


def from_arrays(X: Any, y: Any, **given: Any) -> dict[str, Any]:
    if X is None and y is None:
        return given
    if X is None or y is None or given["formula"] is not None or given["data"] is not None:
        raise LeastwiseError("Give a formula and data, or else both X and y.")
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = y.iloc[:, 0] if hasattr(y, "iloc") else np.asarray(y)[:, 0]
    names = [str(name) for name in getattr(X, "columns", ())]
    is_named = bool(names) and all(isinstance(name, str) for name in X.columns)
    data = {name: X[name] for name in names} if is_named else columns_of_array(X)
    formula = " + ".join(map(spell, data))
    by_row = {option: given[option] for option in _BY_ROW if not isinstance(given[option], str | None)}
    for option, values in {"y": y, **by_row}.items():
        given[option] = unused(option, data)
        data[given[option]] = values
    outcome = given.pop("y")
    return given | {"formula": f"{outcome} ~ {formula}", "data": data}
