"""The point-wise order model, in which every sample has its own autoregressive order (Otsuka, equation 5.7).

The thesis marginalizes with a leading block of the correlation matrix, which does not give the marginal. Here the lags
beyond a sample's order are set to zero, and the evidence is that of one regression on all lags.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from bnp_audition.dereverberation.autoregression import compute_correlations, fit_fixed_order, stack_lags
from bnp_audition.utils.array_types import Array


@dataclass(frozen=True, eq=False)
class PointwiseOrders:
    """Posterior draws of the point-wise order model."""

    orders: Array
    """`(sweeps, samples)` order of each sample in each retained Gibbs sweep."""
    coefficients: Array
    """`(max_order·D, D)` posterior mean filter for a new sample, whose order is unknown."""


def compute_order_prior(order_counts: Array) -> Array:
    """Return p(r | the other orders), given `(max_order + 1,)` counts of the other samples at each order.

    The stick-breaking fractions of equation 5.4 are Beta(1, 1). The maximum order takes the mass of all higher ones.
    """
    stop_probabilities = (order_counts + 1) / (np.cumsum(order_counts[::-1])[::-1] + 2)
    stop_probabilities[-1] = 1
    return stop_probabilities * np.cumprod(np.append(1, 1 - stop_probabilities[:-1]))


def compute_order_log_likelihoods(
    candidates: Array, inverse_lag_gram: Array, inverse_gram: Array, sample_count: int
) -> Array:
    """Compute the log evidence of the series, up to a constant, for each candidate row of one sample.

    Args:
        candidates: `(candidates, taps + D)` rows `[x̄ x]`, with x̄ set to zero beyond each candidate's order.
        inverse_lag_gram: `(taps, taps)` inverse of the Gram matrix of the other samples' x̄, prior included.
        inverse_gram: `(taps + D, taps + D)` the same for their rows `[x̄ x]`.
        sample_count: Number of samples, including this one.

    Returns:
        `(candidates,)` log likelihoods.
    """
    exponent = 1.0 if np.iscomplexobj(candidates) else 0.5  # the complex densities have no factors of ½
    tap_count = len(inverse_lag_gram)
    dimension = len(inverse_gram) - tap_count
    lagged = candidates[:, :tap_count]
    lag_forms = ((lagged @ inverse_lag_gram) * lagged.conj()).sum(axis=1).real
    joint_forms = ((candidates @ inverse_gram) * candidates.conj()).sum(axis=1).real
    return exponent * (sample_count * np.log1p(lag_forms) - (sample_count + dimension) * np.log1p(joint_forms))


def sample_pointwise_orders(
    series: Array, max_order: int, sweep_count: int, rng: np.random.Generator
) -> PointwiseOrders:
    """Draw the order of every sample by collapsed Gibbs sampling, starting from `max_order`.

    Args:
        series: `(samples, D)` real or complex series of about unit power.
        max_order: Highest order, in samples.
        sweep_count: Number of retained sweeps. An equal number of burn-in sweeps precedes them.
        rng: Random number generator.

    Returns:
        The drawn orders and the posterior mean filter.
    """
    sample_count, dimension = series.shape
    tap_count = max_order * dimension
    full_rows = np.hstack([stack_lags(series, max_order), series])
    # Row r is 1 in the columns of [x̄ x] that a sample of order r uses.
    tap_masks = np.arange(tap_count) < dimension * np.arange(max_order + 1)[:, None]
    order_masks = np.hstack([tap_masks, np.ones((max_order + 1, dimension))])
    prior_gram = np.diag(np.append(np.ones(tap_count), np.full(dimension, dimension)))

    orders = np.full(sample_count, max_order)
    order_draws = []
    mean_coefficients = np.zeros((tap_count, dimension), series.dtype)
    for sweep in range(-sweep_count, sweep_count):
        rows = full_rows * order_masks[orders]
        order_counts = np.bincount(orders, minlength=max_order + 1)
        gram = prior_gram + rows.conj().T @ rows
        inverses = (np.linalg.inv(gram[:tap_count, :tap_count]), np.linalg.inv(gram))
        for t in range(sample_count):
            candidates = full_rows[t] * order_masks
            order_counts[orders[t]] -= 1
            _update_inverses(inverses, candidates[orders[t]], -1)
            log_likelihoods = compute_order_log_likelihoods(candidates, *inverses, sample_count)
            probabilities = scipy.special.softmax(np.log(compute_order_prior(order_counts)) + log_likelihoods)
            orders[t] = min(np.searchsorted(np.cumsum(probabilities), rng.random()), max_order)
            order_counts[orders[t]] += 1
            _update_inverses(inverses, candidates[orders[t]], 1)
        if sweep >= 0:
            order_draws.append(orders.copy())
            lagged = (full_rows * order_masks[orders])[:, :tap_count]
            coefficients = fit_fixed_order(compute_correlations(lagged, series), np.ones(max_order))
            tap_probabilities = compute_order_prior(order_counts) @ order_masks[:, :tap_count]
            mean_coefficients += coefficients * tap_probabilities[:, None] / sweep_count
    return PointwiseOrders(np.array(order_draws), mean_coefficients)


def _update_inverses(inverses: tuple[Array, Array], row: Array, sign: int) -> None:
    """Add (`sign` = 1) or remove (`sign` = −1) `row` in each inverse Gram matrix, in place (Sherman–Morrison)."""
    for inverse in inverses:
        column = inverse @ row[: len(inverse)].conj()
        inverse -= sign * np.outer(column, column.conj()) / (1 + sign * (row[: len(inverse)] @ column).real)
