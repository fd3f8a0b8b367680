"""Bayesian autoregression (Otsuka, chapter 5), compared with direct evaluations and with known orders."""

import numpy as np
import pytest
from scenes import sample_complex_normal
from scipy.special import gammaln

from bnp_audition import api
from bnp_audition.dereverberation.autoregression import (
    compute_correlations,
    fit_all_orders,
    fit_fixed_order,
    stack_lags,
)
from bnp_audition.dereverberation.pointwise_order import compute_order_log_likelihoods, compute_order_prior

REAL_AND_COMPLEX = pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])


def simulate_ar_process(order, sample_count, dimension, is_complex, seed=0):
    """Return a stable `(sample_count, dimension)` AR process with a large coefficient at lag `order`."""
    rng = np.random.default_rng(seed)
    shape = (sample_count, dimension)
    series = sample_complex_normal(rng, *shape) if is_complex else rng.standard_normal(shape)
    if order > 0:
        for t in range(order, sample_count):
            series[t] += 0.3 * series[t - 1] + 0.55 * np.roll(series[t - order], 1)
    return series


def compute_sequential_log_evidence(lagged, current):
    """Return the sum of each sample's log Student-t predictive density given the earlier samples."""
    dimension = current.shape[1]
    exponent = 1 if np.iscomplexobj(current) else 0.5
    precision = np.eye(lagged.shape[1], dtype=current.dtype)
    cross_correlation = np.zeros((lagged.shape[1], dimension), current.dtype)
    scatter = dimension * np.eye(dimension, dtype=current.dtype)
    total = 0
    for t, (lags, sample) in enumerate(zip(lagged, current, strict=True)):
        mean = np.linalg.solve(precision, cross_correlation)
        leverage = (lags @ np.linalg.solve(precision, lags.conj())).real
        scale = (scatter - cross_correlation.conj().T @ mean) * (1 + leverage)
        error = sample - lags @ mean
        squared_distance = (error @ np.linalg.solve(scale, error.conj())).real
        degrees_of_freedom = dimension + t + 1
        total += gammaln(exponent * degrees_of_freedom) - gammaln(exponent * (degrees_of_freedom - dimension))
        total -= exponent * dimension * np.log(np.pi)
        total -= exponent * (np.linalg.slogdet(scale)[1] + degrees_of_freedom * np.log1p(squared_distance))
        precision += np.outer(lags.conj(), lags)
        cross_correlation += np.outer(lags.conj(), sample)
        scatter += np.outer(sample.conj(), sample)
    return total


def fit_order_posterior(series, max_order):
    return fit_all_orders(compute_correlations(stack_lags(series, max_order), series), len(series), np.ones(max_order))


@REAL_AND_COMPLEX
def test_evidence_equals_the_product_of_one_step_predictive_densities(is_complex):
    series = simulate_ar_process(2, 40, 2, is_complex)
    expected = [compute_sequential_log_evidence(np.array(stack_lags(series, order)), series) for order in range(5)]
    np.testing.assert_allclose(fit_order_posterior(series, 4).log_evidence, expected, rtol=1e-9)


@REAL_AND_COMPLEX
def test_coefficients_from_one_cholesky_factor_equal_the_average_of_separate_fits(is_complex):
    series = simulate_ar_process(2, 25, 2, is_complex)
    posterior = fit_order_posterior(series, 4)
    expected_mean = np.zeros((8, 2), series.dtype)
    for order in range(1, 5):
        lagged = stack_lags(series, order)
        expected = np.linalg.solve(np.eye(2 * order) + lagged.conj().T @ lagged, lagged.conj().T @ series)
        actual = fit_fixed_order(compute_correlations(lagged, series), np.ones(order))
        np.testing.assert_allclose(actual, expected, atol=1e-10)
        expected_mean[: 2 * order] += posterior.probabilities[order] * expected
    np.testing.assert_allclose(posterior.coefficients, expected_mean, atol=1e-8)


@REAL_AND_COMPLEX
@pytest.mark.parametrize(("order", "dimension"), [(0, 1), (3, 1), (7, 3), (30, 1)])
def test_order_posterior_recovers_the_true_order_at_any_gain(order, dimension, is_complex):
    series = simulate_ar_process(order, 3000, dimension, is_complex)
    assert [api.order_posterior(gain * series).order for gain in (1e-30, 1, 1e30)] == [order] * 3


def test_bimodal_order_posterior_equals_the_enumerated_one():
    series = simulate_ar_process(6, 60, 1, is_complex=False, seed=1)
    log_evidence = [compute_sequential_log_evidence(np.array(stack_lags(series, order)), series) for order in range(11)]
    joint = np.exp(log_evidence) / 2.0 ** np.arange(11)
    np.testing.assert_allclose(fit_order_posterior(series, 10).probabilities, joint / joint.sum(), atol=1e-9)


@REAL_AND_COMPLEX
def test_pointwise_order_likelihoods_are_proportional_to_the_evidence_of_the_series(is_complex):
    series = simulate_ar_process(2, 12, 2, is_complex)
    orders = np.random.default_rng(0).integers(0, 4, 12)
    all_lags = stack_lags(series, 3)
    lagged = all_lags * (np.arange(6) < 2 * orders[:, None])
    other_rows = np.hstack([lagged, series])[:-1]
    gram = np.diag([1] * 6 + [2] * 2) + other_rows.conj().T @ other_rows
    candidates = np.array([np.append(all_lags[-1] * (np.arange(6) < 2 * order), series[-1]) for order in range(4)])
    actual = compute_order_log_likelihoods(candidates, np.linalg.inv(gram[:6, :6]), np.linalg.inv(gram), 12)
    expected = np.array(
        [compute_sequential_log_evidence(np.vstack([lagged[:-1], candidate[:6]]), series) for candidate in candidates]
    )
    np.testing.assert_allclose(actual - actual[0], expected - expected[0], atol=1e-9)


def test_pointwise_order_prior_is_geometric_without_counts():
    np.testing.assert_allclose(compute_order_prior(np.zeros(4)), [0.5, 0.25, 0.125, 0.125])


@pytest.mark.parametrize(("true_order", "max_median"), [(0, 0), (3, 5)])
def test_pointwise_orders_decrease_from_max_order_toward_the_true_order(true_order, max_median):
    """The chain starts with every sample at `max_order`, and needs about ten sweeps to leave that state."""
    series = simulate_ar_process(true_order, 300, 2, is_complex=False)
    assert true_order <= np.median(api.pointwise_orders(series, max_order=6, sweeps=15).orders) <= max_median


@pytest.mark.parametrize("series", [[], [1.0, np.nan, 2], np.ones((2, 5)), ["a", "b", "c"]])
def test_order_posterior_rejects_an_invalid_series(series):
    with pytest.raises(api.InputError):
        api.order_posterior(series)


def test_order_posterior_of_an_all_zero_series_is_zero():
    assert api.order_posterior(np.zeros(100)).order == 0
