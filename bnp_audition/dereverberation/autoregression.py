"""Bayesian vector autoregression (AR) with a posterior over the order (Otsuka, chapter 5).

This is the linear prediction step of WPE. The thesis slice-samples the order. Here the posterior is exact up to a
maximum order, because the Cholesky factor for that order contains those of all lower orders as its leading blocks.

Vectors are rows, so the model is x ≈ x̄·A, where x has D dimensions and x̄ stacks its lagged values. A tap is one
element of x̄, so a model of order r has r·D taps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.lib.stride_tricks import as_strided

from bnp_audition.utils.array_types import Array

_MAX_TAIL_PROBABILITY = 1e-3  # posterior mass of the highest orders below which the truncation is negligible
_MIN_LAG_PROBABILITY = 1e-9  # smaller lag probabilities are set to zero, because denormal numbers are slow
_MAX_CHOLESKY_ATTEMPTS = 8


@dataclass(frozen=True, eq=False)
class OrderPosterior:
    """The posterior over the order of a vector autoregression, and the coefficients averaged over it."""

    probabilities: Array
    """`(max_order + 1,)` posterior probability of each order from 0."""
    log_evidence: Array
    """`(max_order + 1,)` log marginal likelihood of each order (equation 5.3)."""
    coefficients: Array
    """`(max_order·D, D)` posterior mean of A over all orders, shortest lag first."""

    @property
    def order(self) -> int:
        """The maximum a posteriori order."""
        return int(self.probabilities.argmax())

    @property
    def has_negligible_tail(self) -> bool:
        """Whether the highest eighth of the evaluated orders has negligible probability."""
        tail_length = max(len(self.probabilities) // 8, 2)
        return bool(self.probabilities[-tail_length:].sum() < _MAX_TAIL_PROBABILITY)


def stack_lags(series: Array, order: int, delay: int = 1) -> Array:
    """Stack the lagged samples x̄ of equation 4.5, with zeros before the start of the series.

    Args:
        series: `(..., T, D)` samples.
        order: Number of lags.
        delay: Shortest lag, in samples of `series`.

    Returns:
        `(..., T, order·D)` read-only view. Its rows overlap, so it needs only as much memory as `series`.
    """
    *batch_shape, sample_count, dimension = series.shape
    reversed_series = np.zeros((*batch_shape, sample_count + order + delay, dimension), series.dtype)
    reversed_series[..., :sample_count, :] = series[..., ::-1, :]
    shape = (*batch_shape, sample_count, order * dimension)
    rows = as_strided(reversed_series[..., delay:, :], shape, reversed_series.strides, writeable=False)
    return rows[..., ::-1, :]


def compute_correlations(lagged: Array, current: Array, weights: Array | None = None) -> Array:
    """Compute Σ s·[x̄ x]ᵀ[x̄ x]*, which contains all three correlation matrices of equation 5.2.

    Args:
        lagged: `(T, taps)` lagged samples x̄.
        current: `(T, D)` samples x to predict.
        weights: `(T,)` weight s of each sample; 1 if omitted.

    Returns:
        `(taps + D, taps + D)` matrix of which only the lower triangle is filled.
    """
    tap_count = lagged.shape[1]
    rows = np.empty((len(current), tap_count + current.shape[1]), current.dtype)
    rows[:, :tap_count] = lagged
    rows[:, tap_count:] = current
    if weights is not None:
        rows.view(rows.real.dtype)[:] *= np.sqrt(weights, dtype=rows.real.dtype)[:, None]
    rank_k_update = scipy.linalg.get_blas_funcs("herk" if np.iscomplexobj(rows) else "syrk", [rows])
    return rank_k_update(1.0, rows.T, lower=1)


def fit_fixed_order(correlations: Array, lag_precisions: Array) -> Array:
    """Return the `(order·D, D)` posterior mean of A (equation 4.22).

    `correlations` is the result of `compute_correlations`, and `lag_precisions` is the `(order,)` prior precision
    of the coefficients of each lag.
    """
    dimension = len(correlations) // (len(lag_precisions) + 1)
    cholesky = _compute_posterior_cholesky(correlations, lag_precisions, dimension)
    return _solve_coefficients(cholesky, cholesky[-dimension:, :-dimension])


def fit_all_orders(correlations: Array, sample_count: int, lag_precisions: Array) -> OrderPosterior:
    """Evaluate the order posterior of equation 5.6, with the prior 2^−(r+1) that equation 5.4 gives for α = β = 1.

    Args:
        correlations: Result of `compute_correlations` for the maximum order.
        sample_count: Number of samples T that are summed in `correlations`.
        lag_precisions: `(max_order,)` prior precision of the coefficients of each lag.

    Returns:
        The posterior over the orders 0 to `max_order`.
    """
    max_order = len(lag_precisions)
    dimension = len(correlations) // (max_order + 1)
    cholesky = _compute_posterior_cholesky(correlations, lag_precisions, dimension)
    log_evidence = _compute_log_evidence(cholesky, sample_count, lag_precisions, dimension)
    log_joint = log_evidence - math.log(2) * np.arange(max_order + 1)
    probabilities = np.exp(log_joint - log_joint.max())
    probabilities /= probabilities.sum()

    lag_probabilities = np.cumsum(probabilities[:0:-1])[::-1]  # P(r ≥ lag)
    tap_probabilities = np.repeat(lag_probabilities, dimension).astype(cholesky.real.dtype)
    tap_probabilities[tap_probabilities < _MIN_LAG_PROBABILITY] = 0
    coefficients = _solve_coefficients(cholesky, cholesky[-dimension:, :-dimension] * tap_probabilities)
    return OrderPosterior(probabilities, log_evidence, coefficients)


def fit_with_adaptive_truncation(
    fit_posterior: Callable[[int], OrderPosterior], initial_order: int, max_order: int
) -> OrderPosterior:
    """Raise the order at which the posterior is truncated until its tail is negligible.

    Args:
        fit_posterior: Returns the posterior truncated at the given order.
        initial_order: First truncation order to evaluate.
        max_order: Highest truncation order to evaluate.

    Returns:
        The first posterior with a negligible tail, or the one truncated at `max_order`.
    """
    truncation_order = initial_order
    while True:
        posterior = fit_posterior(min(truncation_order, max_order))
        if posterior.has_negligible_tail or truncation_order >= max_order:
            return posterior
        truncation_order += max(truncation_order // 2, 2)


def _compute_posterior_cholesky(correlations: Array, lag_precisions: Array, dimension: int) -> Array:
    """Return the lower Cholesky factor of `correlations` plus the priors K and Λ⁻¹ = D·I.

    Diagonal loading compensates for rounding errors. It is increased until the factorization succeeds.
    """
    prior_diagonal = np.append(np.repeat(lag_precisions, dimension), np.full(dimension, dimension))
    loading = 8 * np.finfo(correlations.dtype).eps * correlations.diagonal().real
    for _ in range(_MAX_CHOLESKY_ATTEMPTS):
        matrix = correlations.copy(order="F")
        matrix.reshape(-1, order="F")[:: len(matrix) + 1] += prior_diagonal + loading
        cholesky, error_code = scipy.linalg.get_lapack_funcs("potrf", [matrix])(matrix, lower=1, overwrite_a=1)
        if not error_code:
            return cholesky
        loading *= 16
    raise FloatingPointError(
        f"The Cholesky factorization of correlations failed at row {error_code} of {len(correlations)}; "
        "expected a finite, positive semidefinite matrix."
    )


def _compute_log_evidence(cholesky: Array, sample_count: int, lag_precisions: Array, dimension: int) -> Array:
    """Return equation 5.3 for every order from 0, given the result of `_compute_posterior_cholesky`."""
    max_order = len(lag_precisions)
    exponent = 1.0 if np.iscomplexobj(cholesky) else 0.5  # the complex densities have no factors of ½
    blocks = cholesky[-dimension:].reshape(dimension, max_order + 1, dimension).transpose(1, 0, 2)
    blocks = blocks.astype(np.result_type(cholesky, float))
    residual_scatter = np.cumsum((blocks @ blocks.conj().transpose(0, 2, 1))[::-1], axis=0)[::-1]  # Λ̂⁻¹ by order
    log_pivots = np.log(cholesky.diagonal()[:-dimension].real.astype(float)).reshape(max_order, dimension).sum(axis=1)
    log_determinant_ratio = np.append(0, np.cumsum(2 * log_pivots - dimension * np.log(lag_precisions)))  # K̂ to K
    gamma_arguments = exponent * (dimension - np.arange(dimension))
    constant = (
        scipy.special.gammaln(gamma_arguments + exponent * sample_count) - scipy.special.gammaln(gamma_arguments)
    ).sum()
    constant += exponent * dimension * (dimension * math.log(dimension) - sample_count * math.log(math.pi))
    return constant - exponent * (
        dimension * log_determinant_ratio + (dimension + sample_count) * np.linalg.slogdet(residual_scatter)[1]
    )


def _solve_coefficients(cholesky: Array, cross_block: Array) -> Array:
    """Return A = C⁻ᴴU, where C is the leading block of `cholesky` and `cross_block` is the `(D, taps)` matrix Uᴴ."""
    tap_count = cross_block.shape[1]
    if tap_count == 0:
        return cross_block.T
    solve_triangular = scipy.linalg.get_lapack_funcs("trtrs", [cholesky])
    return solve_triangular(cholesky[:, :tap_count], cross_block.T, lower=1, trans=1)[0]
