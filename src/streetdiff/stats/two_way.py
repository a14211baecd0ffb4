"""Least squares with a fixed effect for each unit, fitted on some rows and applied to all."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from streetdiff.stats.regression import Array

# Period effects are known only up to a constant in each connected part of a panel. A ridge this
# small picks one solution, and lies far above rounding error and far below any real eigenvalue.
_RIDGE = 1e-7
_UNDETERMINED = 1e-6


def indicators(labels: pd.Series | NDArray[np.integer]) -> sparse.csr_array:
    """A column of 0 and 1 for each label, in sorted order. A missing label has a row of zeros."""
    codes, names = pd.factorize(labels, sort=True)
    (rows,) = np.nonzero(codes >= 0)
    shape = len(codes), len(names)
    return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=shape)


class UnitEffects:
    """outcome = unit effect + terms × coefficients, fitted on the rows marked `fitted`.

    Units are swept out and the terms stay sparse, so the cost is linear in the rows.
    """

    def __init__(
        self, units: pd.Series, terms: sparse.csr_array, fitted: NDArray[np.bool_]
    ) -> None:
        self._terms, self._fitted = terms, fitted[:, None]
        self._units = indicators(units)
        own = self._units.multiply(self._fitted).T.tocsr()
        self._sizes = own.sum(axis=1)
        self._means = sparse.diags_array(1 / np.maximum(self._sizes, 1)) @ own
        self._gram = terms[fitted].T @ terms[fitted] - (own @ terms).T @ (self._means @ terms)
        ridged = self._gram + _RIDGE * sparse.eye_array(terms.shape[1])
        self._factors = splu(ridged.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)

    def predictable(self) -> NDArray[np.bool_]:
        """The rows whose prediction the fitted rows determine."""
        # What survives two ridge solves is a direction that the fit leaves free.
        free = np.random.default_rng(0).normal(size=(self._terms.shape[1], 1))
        for _ in range(2):
            free = _RIDGE * self._factors.solve(free)
        moved = np.abs(self.within(self._terms @ free)[:, 0])
        return np.asarray((self._units @ self._sizes > 0) & (moved < _UNDETERMINED))

    def within(self, values: Array) -> Array:
        """Each row less the mean of its unit's fitted rows."""
        return np.asarray(values - self._units @ (self._means @ values))

    def residuals(self, outcomes: Array) -> Array:
        """Each row less its prediction."""
        centred = self.within(outcomes)
        return centred - self._prediction(self._terms.T @ (centred * self._fitted))

    def residual_weights(self, weights: Array) -> Array:
        """The weights on the outcomes that give the same sums as `weights` on the residuals."""
        direct = weights - self._means.T @ (self._units.T @ weights)
        return np.asarray(direct - self.coefficient_weights(self._terms.T @ direct))

    def coefficient_weights(self, combinations: Array) -> Array:
        """The weights on the outcomes that give each of these combinations of coefficients."""
        return self._prediction(combinations) * self._fitted

    def _prediction(self, moments: Array) -> Array:
        coefficients = self._factors.solve(moments)
        coefficients += self._factors.solve(moments - self._gram @ coefficients)  # Undo the ridge.
        return self.within(self._terms @ coefficients)
