"""Helpers that several test files share."""

import mpmath
import numpy as np
import pytest

import leastwise as lw


def close(got, want, digits=8, floor=1e-300):
    """Asserts agreement to so many significant digits, with NaN in the same places."""
    np.testing.assert_allclose(np.asarray(got, float), np.asarray(want, float), rtol=10.0**-digits, atol=floor)


def refused(call, *words):
    with pytest.raises(lw.LeastwiseError) as caught:
        call()
    for word in words:
        assert word in str(caught.value), f"{word!r} is not in: {caught.value}"


def notes(fit):
    return " ".join(map(str, fit.notes))


def exact_fit(columns, y, weights=None):
    """Coefficients and standard errors in whole-number arithmetic. A column is a list of arrays to multiply."""

    def whole(values):
        mantissas, exponents = np.frexp(np.asarray(values, float))
        least = int(exponents.min()) - 53
        return (mantissas * 2.0**53).astype(np.int64).astype(object) << (exponents - 53 - least).astype(object), least

    def product(arrays):
        parts = [whole(values) for values in arrays]
        return np.prod([values for values, _ in parts], axis=0), sum(scale for _, scale in parts)

    terms = [product(arrays) for arrays in (*columns, [y])]
    w, w_scale = whole(np.ones(len(y)) if weights is None else weights)
    with mpmath.workdps(120):
        size = len(columns)
        gram = mpmath.matrix([[mpmath.ldexp(int((a * w) @ b), i + j + w_scale) for a, i in terms] for b, j in terms])
        inverse = gram[:size, :size] ** -1
        params = inverse * gram[:size, size]
        variance = (gram[size, size] - (params.T * gram[:size, size])[0]) / (len(y) - size)
        return np.array(params.tolist(), float)[:, 0], np.array(
            [mpmath.sqrt(variance * inverse[j, j]) for j in range(size)], float
        )
