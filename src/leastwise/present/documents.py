"""Write a table of text, with a note below it, in the formats that papers are made of."""

import csv
import re
from html import escape
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from leastwise.errors import LeastwiseError
from leastwise.present.text import html_paragraphs, html_table
from leastwise.writing import inert

Cells = list[list[str]]  # The header first.

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a line break these would be read as its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "²": r"\textsuperscript{2}",
}


def _word(path: Path, rows: Cells, note: str) -> None:
    try:
        import maketables
    except ImportError:
        raise LeastwiseError("Word tables need maketables. Install leastwise with its `tables` extra.") from None
    import pandas as pd

    header, *body = rows
    frame = pd.DataFrame([row[1:] for row in body], [row[0] for row in body], header[1:])
    maketables.MTable(frame, notes=note).make(type="docx").save(str(path))


def _latex(path: Path, rows: Cells, note: str) -> None:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    width = len(rows[0])
    foot = rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {escaped(note)}}}"
    lines = [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", r"\hline", header, r"\hline", *body, r"\hline", foot]
    path.write_text("\n".join([*lines, r"\end{tabular}", ""]), encoding="utf-8")


def _html(path: Path, rows: Cells, note: str) -> None:
    style = "table{border-collapse:collapse;border-block:2px solid}th{border-bottom:1px solid}th,td{padding:.1em .8em}"
    head = f'<!doctype html>\n<meta charset="utf-8">\n<title>Regression table</title>\n<style>{style}</style>\n'
    path.write_text(f"{head}{html_table(rows)}{html_paragraphs([note])}\n", encoding="utf-8")


def _markdown(path: Path, rows: Cells, note: str) -> None:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", escape(text, quote=False))

    header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in rows)
    rule = "| --- |" + " ---: |" * (len(rows[0]) - 1)
    path.write_text("\n".join([header, rule, *body, "", escaped(note), ""]), encoding="utf-8")


def _csv(path: Path, rows: Cells, note: str) -> None:
    """A spreadsheet would take (0.5) for minus a half, and -2.1** for a formula.

    So errors go in square brackets, and the stars beside them.
    """
    header, *body = map(list, rows)
    for above, errors in pairwise(body):
        for at in () if errors[0] else range(1, len(errors)):
            value = above[at].rstrip("*")
            errors[at] = errors[at].replace("(", "[").replace(")", "]") + above[at].removeprefix(value)
            above[at] = value
    header, foot = [re.sub(r"^\((\d+)\)$", r"Model \1", cell) for cell in header], [note, *[""] * (len(header) - 1)]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(inert(pa.array(row)).to_pylist() for row in [header, *body, foot])


WRITERS = {".docx": _word, ".tex": _latex, ".html": _html, ".md": _markdown, ".csv": _csv}
