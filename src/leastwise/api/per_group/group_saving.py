"""The fits of all the groups, as the fields of one saved model."""

import math
from typing import Any

from leastwise.api.per_group.group_fits import GroupFits
from leastwise.contract.model import create
from leastwise.design.grouping import Grouping
from leastwise.engine.batches import Batch
from leastwise.errors import Note
from leastwise.present.text import Naming
from leastwise.results import saving


def group_fields(fits: GroupFits, naming: Naming) -> dict[str, Any]:
    factors, used = fits.grouping.factors, {*fits.fitted.tolist(), *fits.failed}
    levels = [list(factor.levels) for factor in factors]
    for names, own in zip(levels, fits.grouping.levels):  # A frame's unused categories are no part of the model.
        present = {*own[list(used)].tolist()}
        names[:] = [name * (at in present) for at, name in enumerate(names)]
    return {
        "by": [factor.name for factor in factors],
        "levels": levels,
        "keys": fits.grouping.keys,
        "types": fits.types,
        "model": fits.model.name,
        "options": fits.model.options,
        "notes": [(note.text, note.serious) for note in fits.notes],
        "design": fits.design and saving.design_fields(fits.design),
        "batch": fits.batch,
        "ranges": list(fits.ranges.items()),
        "singles": [(group, saving.model_fields(fit, naming, math.inf)) for group, fit in fits.singles.items()],
        "failed": list(fits.failed.items()),
        "units": list(naming.units.items()),
        "labels": list(naming.labels.items()),
    }


def groups_from(saved: dict[str, Any]) -> tuple[GroupFits, Naming]:
    fits = GroupFits(
        create(saved["model"], saved["options"]),
        Grouping.of(saved["by"], saved["levels"], saved["keys"]),
        saved["types"],
        [Note(*note) for note in saved["notes"]],
        saved["design"] and saving.design_from(saved["design"]),
        saved["batch"] and Batch(*saved["batch"]),
        dict(saved["ranges"]),
        {group: saving.model_from(own)[0] for group, own in saved["singles"]},
        dict(saved["failed"]),
    )
    return fits, Naming(dict(saved["units"]), dict(saved["labels"]))
