"""The command, or the Python call, that makes a fit again."""

import os
import shlex
from typing import Any

from leastwise.design.frame import ModelFrame
from leastwise.models.fit import Fit, Options
from leastwise.present.text import Naming
from leastwise.sources import DataFile

_DEFAULTS = vars(Options())


def command_for(fit: Fit, frame: ModelFrame, data: Any, naming: Naming) -> str:
    """It names a file without its folder, which the reader of a report has no use for and should not learn."""
    options = {name: value for name, value in vars(fit.options).items() if value != _DEFAULTS[name]}
    if fit.design.formula.outcome.expression.operands:
        options.pop("event", None)
    if len(frame.mask.excluded):
        options["exclude"] = frame.source.row_names(frame.mask.excluded)
    options |= {name: texts for name, texts in vars(naming).items() if texts}
    reading = {}
    if isinstance(data, DataFile):
        data, reading = (
            data.data,
            {
                name: value
                for name, value in vars(data.options).items()
                if value is not None and name not in ("scheduler", "keep_rows")
            },
        )
    if isinstance(data, str | os.PathLike) and not isinstance(reading.get("header"), tuple):
        name = os.path.basename(os.path.normpath(data))
        words = [
            "leastwise",
            "fit",
            f"./{name}" if name.startswith("-") and name != "-" else name,
            fit.design.formula.text,
        ]
        words += ["--model", fit.model] * (fit.model != "ols")
        return shlex.join(words + [word for pair in (options | reading).items() for word in _flags(*pair)])
    priors = ", ".join(f"{name!r}: lw.Normal{prior}" for name, prior in options.pop("priors", {}).items())
    arguments = [f"{name}={value!r}" for name, value in options.items()] + [f"priors={{{priors}}}"] * bool(priors)
    source = (
        f"lw.read(data, {', '.join(f'{name}={value!r}' for name, value in reading.items())})" if reading else "data"
    )
    return f"lw.{fit.model}({', '.join([repr(fit.design.formula.text), source, *arguments])})"


def _flags(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [f"--{name}" if value else "--monthfirst" if name == "dayfirst" else f"--no-{name}"]
    if name in ("units", "labels", "priors"):
        texts = (f"{key}={','.join(map(str, item)) if name == 'priors' else item}" for key, item in value.items())
        return [word for text in texts for word in (f"--{name[:-1]}", text)]
    values = (value or [""]) if isinstance(value, list | tuple) else [value]
    return [word for item in values for word in (f"--{name}", str(item))]
