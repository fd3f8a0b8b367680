"""Validation and scaling of a user's time series, and the order posterior of its autoregression."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from bnp_audition.dereverberation.autoregression import (
    OrderPosterior,
    compute_correlations,
    fit_all_orders,
    fit_with_adaptive_truncation,
    stack_lags,
)
from bnp_audition.dereverberation.pointwise_order import PointwiseOrders, sample_pointwise_orders
from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Array

_MAX_TAP_COUNT = 2048  # the order times the number of dimensions
_INITIAL_MAX_ORDER = 32


def infer_order_posterior(series: ArrayLike, max_order: int | None) -> OrderPosterior:
    """Return the posterior over the orders up to `max_order` for `series`, of shape (samples[, dimensions])."""
    values, max_order = _normalize_series(series, max_order)

    def fit_up_to(order: int) -> OrderPosterior:
        return fit_all_orders(compute_correlations(stack_lags(values, order), values), len(values), np.ones(order))

    return fit_with_adaptive_truncation(fit_up_to, _INITIAL_MAX_ORDER, max_order)


def infer_pointwise_orders(series: ArrayLike, max_order: int, sweep_count: int, seed: int) -> PointwiseOrders:
    """Return `sweep_count` draws from `seed` of an order up to `max_order` for each sample of `series`."""
    if sweep_count < 1:
        raise InputError(f"Expected sweeps to be at least 1, got {sweep_count}.")
    return sample_pointwise_orders(*_normalize_series(series, max_order), sweep_count, np.random.default_rng(seed))


def _normalize_series(series: ArrayLike, max_order: int | None) -> tuple[Array, int]:
    """Return `series` with shape (samples, dimensions) and unit power, and the maximum order to fit."""
    values = np.asarray(series)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or values.dtype.kind not in "iufc" or not 0 < values.shape[1] < len(values):
        raise InputError(
            f"Expected series to be numbers of shape (samples, dimensions), got {values.dtype} of shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise InputError("The series holds NaN or infinite values; remove or replace them.")
    order_limit = max(_MAX_TAP_COUNT // values.shape[1], 1)
    if max_order is not None and not 1 <= max_order <= order_limit:
        raise InputError(f"Expected max_order from 1 to {order_limit}, got {max_order}.")
    values = values.astype(np.result_type(values, float))
    values /= abs(values).max() or 1  # first, so that the squares cannot overflow
    values /= np.sqrt(np.mean(abs(values) ** 2)) or 1
    return values, max_order or min(order_limit, len(values))
