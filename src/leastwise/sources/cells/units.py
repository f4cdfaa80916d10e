"""Whether two ways of writing a unit are sure to mean the same."""

import re

from leastwise.sources.cells.spelling import usual_width

PER_CENT = "fractions"  # Of cells such as 45%, which are read as 0.45.
PLAIN = "plain numbers"  # Of a column that stated no unit, and is too large to have held fractions.

_SYNONYMS = (
    "$ dollar|us$ usd|nt$ twd ntd|a$ aud|c$ cad|hk$ hkd|nz$ nzd|€ eur euro|£ gbp|% percent pct|"
    "mm millimetre millimeter|"
    "cm centimetre centimeter|m metre meter|km kilometre kilometer|in inch inche|ft foot feet|mi mile|"
    "mg milligram|g gram|kg kilogram kilo|lb pound|ml millilitre milliliter|l litre liter|"
    "s sec second|min minute|h hr hour|d day|wk week|yr year y|"
    "m2 m² m^2 sqm|ft2 ft² sqft|°c ℃ degc celsius|°f ℉ degf fahrenheit"
)
# In another case, these are other units.
# In another case, these are other units.
_BY_CASE = ("Mg", "Mm", "Cal", "mM", "nM", "µM", "μM", "kb", "Kb", "Mb", "Gb")
_USUAL = {name: names.split()[0] for names in _SYNONYMS.split("|") for name in names.split()}


def same_unit(first: str, second: str) -> bool:
    """A bare dollar sign may be any country's."""
    keys = {_key(first), _key(second)}
    return len(keys) == 1 or ("$" in keys and all(key.endswith("$") for key in keys))


def _key(unit: str) -> str:
    if unit.strip() in _BY_CASE:
        return unit.strip()
    unit = re.sub(r"^M(?=W|J|Pa|Hz|V|Ω)", "mega", "".join(usual_width(unit).split())).casefold().removesuffix(".")
    return _USUAL.get(unit) or (len(unit) > 2 and _USUAL.get(unit.removesuffix("s"))) or unit
