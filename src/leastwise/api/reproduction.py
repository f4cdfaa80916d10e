"""The command, or the Python call, that makes a fit again."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from leastwise.design.frame import ModelFrame
from leastwise.models.fit import Fit, Options
from leastwise.present.text import Naming
from leastwise.sources import DataFile
from leastwise.wording import provided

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
        stated = vars(data.options) | dict.fromkeys(("scheduler", "keep_rows", "missing_in"))
        stated["missing"] = data.options.missing_in or data.options.missing
        data, reading = data.data, {name: value for name, value in stated.items() if value is not None}
    if isinstance(data, str | os.PathLike) and not isinstance(reading.get("header"), tuple):
        return _shell_command(fit, os.path.basename(os.path.normpath(data)), options | reading)
    return _python_call(fit, options, reading)


def _shell_command(fit: Fit, file: str, options: dict[str, Any]) -> str:
    file = f"./{file}" if file.startswith("-") and file != "-" else file
    options = options if fit.model == "ols" else {"model": fit.model} | options
    flags = [word for name, value in options.items() for word in _flags(name, value)]
    return shlex.join(["leastwise", "fit", file, fit.design.formula.text, *flags])


def _flags(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [f"--{name}" if value else "--monthfirst" if name == "dayfirst" else f"--no-{name}"]
    if name == "missing" and isinstance(value, Mapping):
        return _flags("missing-in", [f"{column}={word}" for column, words in value.items() for word in words or [""]])
    if name == "priors":
        value = {key: f"{mean},{sd}" for key, (mean, sd) in value.items()}
    if isinstance(value, Mapping):
        name, value = name.removesuffix("s"), [f"{key}={text}" for key, text in value.items()]
    values = (value or [""]) if isinstance(value, list | tuple) else [value]
    return [word for item in values for word in (f"--{name}", str(item))]


def _python_call(fit: Fit, options: dict[str, Any], reading: dict[str, Any]) -> str:
    def keywords(values: dict[str, Any]) -> str:
        return "".join(f", {name}={value!r}" for name, value in values.items() if name != "priors")

    data = f"lw.read(data{keywords(reading)})" if reading else "data"
    priors = ", ".join(f"{name!r}: lw.Normal{prior}" for name, prior in fit.options.priors.items())
    arguments = keywords(options) + provided(priors, f", priors={{{priors}}}")
    return f"lw.{fit.model}({fit.design.formula.text!r}, {data}{arguments})"
