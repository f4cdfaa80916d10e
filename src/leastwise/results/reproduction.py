"""The command, or the Python call, that makes a fit again."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.formula import spell
from leastwise.formula.tokens import on_one_line
from leastwise.present.json_form import strict
from leastwise.present.text import Naming
from leastwise.sources import DataFile
from leastwise.wording import printable, provided


def command_for(fit: Fit, frame: ModelFrame, data: Any, naming: Naming) -> str:
    """It names a file without its folder, and a row by its position: the reader of a report should learn no more."""
    options = fit.model.stated(fit.design.formula)
    options |= {name: dict(texts) for name, texts in vars(naming).items() if texts}
    reading, file = {}, None
    if isinstance(data, DataFile):
        stated = vars(data.options) | dict.fromkeys(("scheduler", "keep_rows", "missing_in"))
        stated["missing"] = data.options.missing_in or data.options.missing
        if data.options.sheet is not None and isinstance(data.data, str | os.PathLike):
            stated["sheet"] = frame.source.scan.sheet  # On the command line, 1 would be a name.
        data, reading = data.data, {name: value for name, value in stated.items() if value is not None}
    if isinstance(data, str | os.PathLike):
        file = "-" if data == "-" else re.sub("^(?=[-~])", "./", os.path.basename(os.path.abspath(data)))
    if file and not isinstance(reading.get("header"), tuple):
        words = _shell_words(fit, file, options | {"exclude": frame.mask.excluded.tolist()} | reading)
        if all(printable(line) == line for word in words for line in word.split("\n")):  # Else it cannot be pasted.
            return shlex.join(words)
    excluded = len(frame.mask.excluded) and frame.source.anonymous().exclusion(frame.mask.excluded)
    return _python_call(
        fit, repr(file) if file else "data", options, reading, provided(excluded, f", exclude={excluded}")
    )


def _shell_words(fit: Fit, file: str, options: dict[str, Any]) -> list[str]:
    options = options if fit.model.name == "ols" else {"model": fit.model.name} | options
    flags = [word for name, value in options.items() for word in _flags(name, value)]
    return ["leastwise", "fit", file, on_one_line(fit.design.formula.text), *flags]


def _flags(name: str, value: Any) -> list[str]:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{name}" if value else "--monthfirst" if name == "dayfirst" else f"--no-{name}"]
    if name == "exclude":
        return [f"--{name}", ",".join(map(str, value))] if value else []
    if name == "priors":
        name, value = "prior", [f"{key}={mean},{sd}" for key, (mean, sd) in value.items()]
    elif name == "missing" and isinstance(value, Mapping):
        name, value = (
            "missing-in",
            [_assignment(column, word) for column, words in value.items() for word in words or [""]],
        )
    elif isinstance(value, Mapping):
        name, value = name.removesuffix("s"), [_assignment(key, text) for key, text in value.items()]
    elif name == "delimiter" and value == "\t":
        value = "tab"
    values = (value or [""]) if isinstance(value, list | tuple) else [value]
    return [word for item in values for word in (f"--{name}", str(item))]


def _assignment(column: str, text: str) -> str:
    plain = "=" not in column and column == column.strip() and not column.startswith(("`", "Q("))
    return f"{column if plain else spell(column)}={text}"


def _python_call(fit: Fit, data: str, options: dict[str, Any], reading: dict[str, Any], exclude: str) -> str:
    def keywords(values: dict[str, Any]) -> str:
        return "".join(f", {name}={strict(value)!r}" for name, value in values.items() if name != "priors")

    data = f"lw.read({data}{keywords(reading)})" if reading else data
    priors = ", ".join(f"{name!r}: lw.Normal{prior}" for name, prior in options.get("priors", {}).items())
    arguments = keywords(options) + exclude + provided(priors, f", priors={{{priors}}}")
    return f"lw.{fit.model.name}({fit.design.formula.text!r}, {data}{arguments})"
