"""The random terms as a reader sees them: in the user's columns, with names, and in words where one is at its edge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.formula import RandomTerm, Term
from leastwise.models.mixed.cells import terms_by_grouping
from leastwise.models.mixed.estimate import RandomEffects
from leastwise.models.mixed.variances import spans_of
from leastwise.numerics.doubledouble import Array
from leastwise.present.text import figure, with_unit
from leastwise.wording import listed, provided


class Component(NamedTuple):
    """One grouping."""

    label: str
    names: list[str]
    uncentring: Array
    covariance: Array
    spans: dict[int, slice]  # By the place of each of its terms in the formula.

    @property
    def sd(self) -> Array:
        return np.asarray(np.sqrt(self.covariance.diagonal().clip(0)))

    @property
    def correlation(self) -> Array:
        """NaN with an effect that does not vary."""
        sd = np.where(self.sd > 0, self.sd, np.nan)
        found = (self.covariance / sd / sd[:, None]).clip(-1, 1)
        return np.where(np.eye(len(sd), dtype=bool), 1.0, np.where(np.abs(found) > 1 - 1e-13, np.sign(found), found))

    def line(self, unit: str) -> str:
        """For the summary. `unit` is the intercept's."""
        names, links = self.names, []
        spreads = [
            f"{name} {with_unit(figure(sd, None, 4), unit * (name == 'Intercept'))}" for name, sd in zip(names, self.sd)
        ]
        for i, j in zip(*np.triu(self.covariance, 1).nonzero()):
            links.append(f"{self.correlation[i, j]:.2f}{provided(names[2:], f' ({names[i]}, {names[j]})')}")
        correlations = provided(links, f"; correlation {listed(links)}")
        return f"Standard deviation by {self.label}: {listed(spreads, 8)}{correlations}"


def components(design: Design, effects: RandomEffects) -> Iterator[Component]:
    for label, terms, covariance in zip(design.grouping_labels, terms_by_grouping(design), effects.covariances):
        spans, uncentring = dict(zip(terms, spans_of(design, terms))), np.zeros_like(covariance)
        for at, span in spans.items():
            uncentring[span, span] = design.sides[at].uncentring
        names = [name for at in terms for name in design.sides[at].names]
        yield Component(label, names, uncentring, uncentring @ covariance @ uncentring.T, spans)


def at_the_edge(design: Design, effects: RandomEffects) -> tuple[list[str], str]:
    """Sentences on each variance of zero and each correlation of ±1; and the formula without them."""
    sentences, simpler = [], dict(enumerate(design.formula.random))
    for own, working in zip(components(design, effects), effects.covariances):
        for at, span in own.spans.items():
            term, names, sd = simpler[at], own.names[span], own.sd[span]
            if len(idle := np.flatnonzero(sd == 0)):
                what = listed(
                    ["the intercept" if names[i] == "Intercept" else f"the slope of {names[i]}" for i in idle]
                )
                sentences.append(
                    f"The variance of {what} by {own.label} is estimated as zero: the groups differ in that no more "
                    "than chance alone would make them."
                )
                simpler[at] = _with_terms(
                    term, [t for t, columns in design.sides[at].terms.items() if sd[columns].any()]
                )
            elif _is_singular(working[span, span]):
                correlation = own.correlation[span, span]
                cause = f"The effects {listed(names)} by {own.label} are estimated to determine each other"
                if len(names) == 2:
                    cause = (
                        f"The correlation of {listed(names)} by {own.label} is estimated as {correlation[0, 1]:+.0f}"
                    )
                sentences.append(f"{cause}: the data cannot show that the groups differ in so many separate ways.")
                simpler[at] = _with_terms(term, list(term.terms[:-1]) or [()])
    return sentences, replace(design.formula, random=tuple(own for own in simpler.values() if own.terms)).rewritten()


def _with_terms(term: RandomTerm, terms: list[Term]) -> RandomTerm:
    return term._replace(terms=tuple(terms), correlated=term.correlated or len(terms) == 1)


def _is_singular(covariance: Array) -> bool:
    scale = np.sqrt(covariance.diagonal()) + 1e-300
    return bool(np.linalg.eigvalsh(covariance / scale / scale[:, None])[0] < 1e-13)
