"""Otsuka's chapter 5 on synthetic autoregressive processes: order selection against AIC and BIC, and prediction."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.speech_corpus import SpeechCorpus
from benchmarks.tables import Table
from bnp_audition import api
from bnp_audition.dereverberation.autoregression import stack_lags
from bnp_audition.utils.array_types import Array

_DIMENSION = 2
_MAX_TRUE_ORDER = 6
_MAX_FITTED_ORDER = 14
_MAX_POLE_RADIUS = 0.9
_BURN_IN_SAMPLE_COUNT = 100
_TRAINING_SAMPLE_COUNTS = (50, 200, 1000)
_TEST_SAMPLE_COUNT = 1000
_TRIAL_COUNT = 200
_PREDICTION_TRIAL_COUNT = 25  # the first trials also measure the prediction error


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the table `orders`. Only the random number generator of `corpus` is used."""
    table = Table(
        "orders", ["Samples", "Correct order: posterior", "AIC", "BIC", "Prediction error: shared", "Point-wise"]
    )
    for sample_count in _TRAINING_SAMPLE_COUNTS:
        is_correct = []
        errors = []
        for trial in range(_TRIAL_COUNT):
            true_order = int(corpus.rng.integers(1, _MAX_TRUE_ORDER + 1))
            series = _simulate_process(true_order, sample_count + _TEST_SAMPLE_COUNT, corpus.rng)
            training_series, test_series = np.split(series, [sample_count])
            posterior = api.order_posterior(training_series, max_order=_MAX_FITTED_ORDER)
            is_correct.append(np.equal([posterior.order, *_select_aic_and_bic_orders(training_series)], true_order))
            if trial < _PREDICTION_TRIAL_COUNT:
                pointwise = api.pointwise_orders(training_series, max_order=_MAX_FITTED_ORDER)
                errors.append(
                    [
                        _compute_prediction_error(coefficients, test_series)
                        for coefficients in (posterior.coefficients, pointwise.coefficients)
                    ]
                )
        table.add_row(
            sample_count,
            *(f"{fraction:.0%}" for fraction in np.mean(is_correct, axis=0)),
            *(f"{error:.2f}" for error in np.median(errors, axis=0)),
        )
    yield table


def _simulate_process(order: int, sample_count: int, rng: np.random.Generator) -> Array:
    """Return a stable process with random coefficients and unit-power excitation, of shape (samples, dimensions)."""
    coefficients = rng.standard_normal((order, _DIMENSION, _DIMENSION))
    companion = np.hstack([coefficients.reshape(-1, _DIMENSION), np.eye(order * _DIMENSION, (order - 1) * _DIMENSION)])
    pole_scale = _MAX_POLE_RADIUS / abs(np.linalg.eigvals(companion)).max()
    coefficients *= pole_scale ** np.arange(1, order + 1)[:, None, None]
    series = rng.standard_normal((_BURN_IN_SAMPLE_COUNT + sample_count, _DIMENSION))
    for t in range(order, len(series)):
        series[t] += series[t - order : t][::-1].ravel() @ coefficients.reshape(-1, _DIMENSION)
    return series[_BURN_IN_SAMPLE_COUNT:]


def _select_aic_and_bic_orders(series: Array) -> list[int]:
    orders = np.arange(_MAX_FITTED_ORDER + 1)
    lagged = stack_lags(series, _MAX_FITTED_ORDER)
    deviances = np.empty(len(orders))
    for order in orders:
        regressors = lagged[:, : order * _DIMENSION]
        residual = series - regressors @ np.linalg.lstsq(regressors, series, rcond=None)[0]
        deviances[order] = len(series) * np.linalg.slogdet(residual.T @ residual)[1]
    parameter_counts = _DIMENSION**2 * orders
    return [int(np.argmin(deviances + penalty * parameter_counts)) for penalty in (2, np.log(len(series)))]


def _compute_prediction_error(coefficients: Array, series: Array) -> float:
    """Return the mean squared one-step error over the samples of `series` that have all their lags."""
    residual = series - stack_lags(series, len(coefficients) // _DIMENSION) @ coefficients
    return float(np.mean(residual[_MAX_FITTED_ORDER:] ** 2))
