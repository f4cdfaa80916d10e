"""The commands. Each reads its flags, calls the library, and prints."""

import json
import sys
import unicodedata
import warnings
from collections.abc import Callable
from typing import Annotated, Any, cast

from typer import Argument, Exit, Option, Typer

import leastwise
from leastwise.api.public import LinearResult, Records, compare_records, correlate_records, load, per_group
from leastwise.api.public import fit as fit_model
from leastwise.cli.options import Alpha, Data, Json, Modelling, assignments, modelling, reader, with_flags
from leastwise.errors import LeastwiseError, LeastwiseWarning, Note, announce, require_alpha
from leastwise.present.text import aligned, figure, wrapped
from leastwise.wording import p_figure, printable, quoted, suggestion
from leastwise.writing import PLOT_SUFFIXES, format_of, local_path, refuse_overwriting

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")


def _version(asked: bool) -> None:
    if asked:
        print(f"leastwise {leastwise.__version__}")
        raise Exit


@app.callback()
def _about(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Regression that is fast, never silently wrong, and explains itself."""


def _file(text: str) -> Any:
    return Option(help=text, metavar="FILE", show_default=False)


@app.command()
@with_flags(chosen=modelling, read=reader)
def fit(
    data: Data,
    formula: Annotated[str, Argument(help='Such as "y ~ x + C(group)".', show_default=False)],
    chosen: Modelling,
    read: Callable[[Any], Any],
    by: Annotated[list[str] | None, Option(help="Fit within each group of this column.", metavar="COLUMN")] = None,
    unit: Annotated[list[str] | None, Option(help="A column's unit.", metavar="COLUMN=UNIT")] = None,
    label: Annotated[list[str] | None, Option(help="What to call a column.", metavar="COLUMN=TEXT")] = None,
    checks: Annotated[bool, Option(help="Check the assumptions, and say what the fit means.")] = True,
    explain: Annotated[bool, Option("--explain", help="Give the whole account in sentences.")] = False,
    standardized: Annotated[
        bool, Option("--standardized", help="The same, with effects in standard deviations.")
    ] = False,
    steps: Annotated[bool, Option("--steps", help="Work a one-predictor fit by hand.")] = False,
    as_json: Json = False,
    alpha: Alpha = 0.05,
    plot: Annotated[str | None, _file("Draw to a .png, .svg or .pdf.")] = None,
    plot_kind: Annotated[
        str,
        Option(
            help="fit, diagnostics, coefficients, effects, adjustment, "
            "calibration, roc, groups, path, quantiles or posterior."
        ),
    ] = "fit",
    report: Annotated[str | None, _file("Write an HTML report.")] = None,
    save: Annotated[str | None, _file("Save the model, for leastwise predict.")] = None,
) -> None:
    """Fit a model, check it, and say what it means."""
    require_alpha(alpha)
    if plot:
        format_of(plot, PLOT_SUFFIXES)
    outputs = [local_path(path).resolve() for path in (plot, report, save) if path]
    if len(set(outputs)) < len(outputs):
        raise LeastwiseError("--plot, --report and --save name the same file. Give each its own.")
    for path in outputs:
        refuse_overwriting(path, [local_path(data)])
    units, labels = assignments("--unit", unit), assignments("--label", label)
    model, options = chosen.for_formulas(formula)
    if by and (explain or standardized or steps or report):
        raise LeastwiseError(
            "--explain, --standardized, --steps and --report are for one fit. Drop them, or drop --by."
        )
    with warnings.catch_warnings(action="ignore", category=LeastwiseWarning):  # The notes are part of what is printed.
        options |= {"units": units, "labels": labels}
        result: Any = (
            per_group(formula, read(data), by, model=model, **options)
            if by
            else fit_model(model, formula, read(data), **options)
        )
    extras = {}
    if explain or standardized:
        extras["explanation"] = result.explain(standardized=standardized, alpha=alpha)
    if steps:
        if not isinstance(result, LinearResult):
            raise LeastwiseError("--steps works a least-squares fit. Drop it, or drop --model.")
        extras["steps"] = result.steps(alpha)
    if as_json:
        record = result.to_dict(alpha) if by else result.to_dict(alpha, checks=checks)
        print(json.dumps(record | extras, allow_nan=False, indent=1))
    elif by:
        print(result.summary(alpha))
    else:
        print(result.summary(alpha, checks=checks, meaning=checks and "explanation" not in extras))
        for name, text in extras.items():
            print("", *([text] if name == "steps" else wrapped(*text.split("\n"))), sep="\n")
    if save:
        result.save(save)
    if report:
        result.report(report, alpha=alpha)
    if plot:
        result.save_plot(plot, plot_kind, alpha=alpha)


@app.command()
@with_flags(read=reader)
def predict(
    model: Annotated[str, Argument(help="A file written by leastwise fit --save.", show_default=False)],
    read: Callable[[Any], Any],
    data: Annotated[
        list[str] | None, Argument(help="The rows to predict, or - for standard input.", show_default=False)
    ] = None,
    at: Annotated[list[str] | None, Option(help="One case, in place of DATA.", metavar="COLUMN=VALUE")] = None,
    output: Annotated[str | None, _file("Write .csv, .tsv or .parquet, in place of CSV on standard output.")] = None,
    as_json: Json = False,
    alpha: Alpha = 0.05,
) -> None:
    """Predict from a saved model, in the outcome's own units, with intervals."""
    if not data and not at:
        raise LeastwiseError("Give a file of rows to predict, or one case as --at COLUMN=VALUE.")
    if at and any("=" not in word for word in data or ()):
        raise LeastwiseError("Give either a file of rows or --at, not both.")
    if output and as_json:
        raise LeastwiseError("--json prints to standard output. Drop --output, or drop --json.")
    result = load(model)
    new: Any = {name: [value] for name, value in assignments("--at", [*at, *(data or ())]).items()} if at else data
    for name in new if at else ():
        if _plain(name) not in map(_plain, result.inputs):
            raise LeastwiseError(
                f"The model has no column {quoted(name)}. {suggestion(name, result.inputs, 'columns')}"
            )
    if output:
        refuse_overwriting(output, [local_path(model)])
    if at and not output and not as_json:
        print(result.describe_case(read(new), alpha=alpha))
    else:
        result.predict_to(output or sys.stdout.buffer, read(new), alpha=alpha, format="json" if as_json else "csv")


@app.command()
@with_flags(read=reader)
def evaluate(
    model: Annotated[str, Argument(help="A file written by leastwise fit --save.", show_default=False)],
    data: Data,
    read: Callable[[Any], Any],
    threshold: Annotated[float | None, Option(help="For two classes: the probability that predicts an event.")] = None,
    scale: Annotated[str, Option(help="For a logged outcome: formula, original (the median) or mean.")] = "formula",
    as_json: Json = False,
) -> None:
    """Score a saved model on rows whose outcomes are known."""
    if not isinstance(result := load(model), leastwise.Result):
        raise LeastwiseError("A fit for each group has no one score. Predict with it, and score the predictions.")
    with warnings.catch_warnings(record=True) as caught:
        found = result.evaluate(read(data), threshold, scale=cast(Any, scale))
    announce(Note(str(own.message), True) for own in caught if str(own.message) not in map(str, found.notes))
    print(json.dumps(found.to_dict(), allow_nan=False, indent=1) if as_json else found)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


@app.command()
@with_flags(chosen=modelling, read=reader)
def compare(
    data: Data,
    formulas: Annotated[list[str], Argument(help="Two or more formulas.", show_default=False)],
    chosen: Modelling,
    read: Callable[[Any], Any],
    as_json: Json = False,
) -> None:
    """Compare models on the rows that all of them use."""
    model, options = chosen.for_formulas(*formulas)
    found = compare_records(model, formulas, read(data), **options)
    if not as_json:
        for number, row in enumerate(found.rows):
            print(printable(f"({number + 1}) {row.pop('formula')}"))
            found.rows[number] = {"": f"({number + 1})"} | row
        print()
    _print_table(found, as_json, 1)


@app.command()
@with_flags(read=reader)
def correlate(
    data: Data,
    read: Callable[[Any], Any],
    columns: Annotated[list[str] | None, Argument(help="By default, all the numeric ones.", show_default=False)] = None,
    method: Annotated[str, Option(help="pearson, or spearman for ranks.")] = "pearson",
    as_json: Json = False,
    alpha: Alpha = 0.05,
) -> None:
    """The correlation of each pair of columns."""
    _print_table(correlate_records(read(data), columns or None, method=method, alpha=alpha), as_json, 2)


def _print_table(found: Records, as_json: bool, left: int) -> None:
    records, notes = found.rows, found.notes
    if as_json:
        print(json.dumps(records, allow_nan=False, indent=1))
        announce(Note(note.text, serious=True) for note in notes)
        return

    def cell(name: str, value: Any) -> str:
        if not isinstance(value, float):
            return "" if value is None else f"{value:,}" if isinstance(value, int) else value
        if name in ("aic", "bic", "deviance"):
            return f"{value:.1f}"
        if name in ("statistic", "cv_rmse"):
            return figure(value, None, 4)
        return p_figure(value) if name == "p" else f"{value:.4f}"

    print(
        *aligned([list(records[0]), *([cell(*pair) for pair in record.items()] for record in records)], left), sep="\n"
    )
    if notes:
        print("", *wrapped(*map(str, notes)), sep="\n")
