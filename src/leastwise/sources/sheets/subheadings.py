"""Rows under a header that still describe the columns: their units, or a survey's questions."""

import re
from collections.abc import Sequence

from leastwise.sources.cells.spelling import loosely
from leastwise.sources.sheets.figures import is_figure, is_gap, is_word, wordiness

_SCALE = r"(?:[x×*] ?)?(?:10 ?(?:\^|\*\*?|E)[-−]?\d+|10[⁻²³⁰-⁹¹]+|1[eE][-+]?\d+|'?1?,?000s?) ?"  # As in 10^6 sq km.
_UNIT = re.compile(
    rf"[(\[（].{{1,30}}[)\]）]|(?![<>~≈≤≥#?])(?:1/|{_SCALE})?[^\d\s.,]\S{{0,14}}(?: \S{{1,12}}){{0,2}}|{_SCALE}"
)
_KNOWN_UNIT = re.compile(
    rf"(?i)[(\[（].+[)\]）]|.*[%‰°℃$€£¥²³µμ^].*|{_SCALE}.*|\w+ ?/ ?\w\w.*|\w\w+/\w+|m/s|"
    r"(?:sq |cu )?[kmcdnuMG]?(?:m|g|s|l|w|wh|j|pa|hz|v|mol|cal|b|ft)[23]?|"
    r"(?:year|yr|month|week|day|hour|hr|min|minute|sec|second|lb|gram|metre|meter|inch|mile|dollar|euro|unit|point)s?|"
    r"h|d|k|t|in|oz|mi|mph|mpg|hp|rpm|bpm|ppm|psi|bar|mmhg|ha|usd|eur|gbp|count|percent|yyyy\S*|"
    r"[千万萬億亿]?[元円人]|坪|[歲岁歳]|公[斤分里尺]|千克|[厘毫千]?米|원"
)
_QUESTION = re.compile(r"(?s)(?=.*[^\W\d]).{3,}[?？:]|(?:Open-Ended )?Response")  # The last are SurveyMonkey's.
_QUALTRICS = '{"ImportId"'  # Starts each cell of its last header row.


def units_in(row: Sequence[str], numeric: Sequence[bool]) -> dict[int, str]:
    """By column, if the row holds units. A first row of data with stray words in it must not pass for one."""
    cells = {at: cell for at, cell in enumerate(row[: len(numeric)]) if not is_gap(cell)}
    units = {at: cell for at, cell in cells.items() if numeric[at]}
    if not all(_UNIT.fullmatch(cell) and not cell.isdigit() for cell in cells.values()):
        return {}
    if not any(_KNOWN_UNIT.fullmatch(cell) and not is_figure(cell) for cell in units.values()):
        return {}
    return {at: cell[1:-1] if cell[0] in "([（" else cell for at, cell in units.items()}


def is_subheading(
    row: Sequence[str], below: Sequence[Sequence[str]], names: Sequence[str], numeric: Sequence[bool]
) -> bool:
    """Whether a row words the columns again. None of its cells may be a figure, or a value that the column has."""
    cells = {at: cell for at, cell in enumerate(row[: len(names)]) if cell}
    if not cells or any(map(is_figure, cells.values())):
        return False
    if any(cell.startswith(_QUALTRICS) for cell in (*row, *below[0])):
        return True
    if any(cell in other[at : at + 1] for at, cell in cells.items() for other in below[:30]):
        return False

    def is_question(at: int) -> bool:
        return bool(_QUESTION.fullmatch(cells[at])) or loosely(cells[at]) == loosely(names[at])

    if not (over_numbers := [at for at in cells if numeric[at]]):
        return not any(numeric) and 2 * sum(map(is_question, cells)) > len(cells)
    worded = sum(is_question(at) or wordiness(cells[at]) >= 2 for at in over_numbers)
    distinct = len({cells[at] for at in over_numbers}) == len(over_numbers) > 1
    if not all(is_word(cells[at]) for at in over_numbers):
        return False
    return any(map(is_question, over_numbers)) or (distinct and 2 * worded >= len(over_numbers))
