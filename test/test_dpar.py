"""The Dirichlet process mixture of autoregressive filters (Otsuka, chapter 4)."""

import numpy as np
import pytest
from scenes import (
    CIRCULAR_ARRAY_4,
    RATE,
    compute_max_error_deg,
    compute_snr_db,
    get_azimuths_deg,
    sample_complex_normal,
    simulate_reverberant_speaker,
)

from bnp_audition import api
from bnp_audition.separation.dpar.ar_filters import SubbandRegression, build_normal_equations, sample_filter
from bnp_audition.separation.dpar.gibbs import SubbandState, sample_precisions

FRAME_COUNT = 7
TAP_COUNT = 3
MICROPHONE_COUNT = 2
ALL_FRAMES = np.arange(FRAME_COUNT)


@pytest.fixture
def regression():
    """A random regression problem whose frames alternate between two precision matrices."""
    rng = np.random.default_rng(0)
    precisions = sample_precisions(np.tile(np.eye(MICROPHONE_COUNT), (2, 1, 1)), np.array([3, 3]), rng)
    eigenvalues, eigenvectors = np.linalg.eigh(precisions)
    return SubbandRegression(
        lagged=sample_complex_normal(rng, FRAME_COUNT, TAP_COUNT),
        current=sample_complex_normal(rng, FRAME_COUNT, MICROPHONE_COUNT),
        precision_indices=ALL_FRAMES % 2,
        eigenvalues=eigenvalues,
        eigenvectors=eigenvectors,
    )


def compute_dense_posterior(regression):
    """Return the mean and the precision matrix of equation 4.20 for the entries of A in row-major order."""
    correlations, precisions, right_hand_side = build_normal_equations(
        regression, ALL_FRAMES, np.zeros((FRAME_COUNT, MICROPHONE_COUNT))
    )
    precision = np.eye(right_hand_side.size) + sum(
        np.kron(c, g.T) for c, g in zip(correlations, precisions, strict=True)
    )
    return np.linalg.solve(precision, right_hand_side.ravel()), precision


def test_log_joint_minus_log_conditional_is_independent_of_the_filter(regression):
    mean, precision = compute_dense_posterior(regression)
    eigenvalues = regression.eigenvalues[regression.precision_indices]
    eigenvectors = regression.eigenvectors[regression.precision_indices]
    differences = []
    for coefficients in sample_complex_normal(np.random.default_rng(1), 5, TAP_COUNT, MICROPHONE_COUNT):
        projections = np.einsum("tj,tjm->tm", regression.current - regression.lagged @ coefficients, eigenvectors)
        log_joint = -(abs(projections) ** 2 * eigenvalues).sum() - (abs(coefficients) ** 2).sum()
        deviation = coefficients.ravel() - mean
        log_conditional = -(deviation.conj() @ precision @ deviation).real
        differences.append(log_joint - log_conditional)
    assert np.ptp(differences) < 1e-9


def test_sample_filter_draws_from_the_dense_posterior(regression):
    mean, precision = compute_dense_posterior(regression)
    rng = np.random.default_rng(2)
    initial = np.zeros((TAP_COUNT, MICROPHONE_COUNT), complex)
    draws = np.array([sample_filter(regression, ALL_FRAMES, initial, 1e-12, rng).ravel() for _ in range(3000)])
    whitened = (draws - mean) @ np.linalg.cholesky(precision).conj()
    assert abs(whitened.mean(axis=0)).max() < 0.07
    np.testing.assert_allclose(whitened.conj().T @ whitened / len(whitened), np.eye(initial.size), atol=0.07)


def test_sampler_passes_the_geweke_joint_distribution_test():
    """If the observations are redrawn between sweeps, v, A and λ must follow their priors (Geweke 2004)."""
    rng = np.random.default_rng(3)
    frame_count = 4
    precision_indices = np.array([0, 0, 1, 1])
    lagged = 0.6 * sample_complex_normal(rng, frame_count, 2)
    steering_vectors = sample_complex_normal(rng, 2, 2)
    prior_inverse_scales = steering_vectors.conj()[:, :, None] * steering_vectors[:, None] + 0.5 * np.eye(2)
    state = SubbandState(
        prior_rates=np.full(frame_count, 2.0),
        precision_scales=np.ones(frame_count),
        filter_labels=np.zeros(frame_count, np.int64),
        filters=sample_complex_normal(rng, 5, 2, 2),
    )
    statistics = []
    for _ in range(5000):
        precisions = sample_precisions(prior_inverse_scales, np.array([2, 2]), rng)
        covariance_roots = np.linalg.inv(np.linalg.cholesky(precisions))[precision_indices]
        noise = np.einsum("tj,tjm->tm", sample_complex_normal(rng, frame_count, 2), covariance_roots)
        noise /= np.sqrt(state.precision_scales)[:, None]
        current = np.einsum("tj,tjm->tm", lagged, state.filters[state.filter_labels]) + noise
        state.sample_parameters(
            lagged, current, precision_indices, prior_inverse_scales, rng, use_mixture=True, tolerance=1e-12
        )
        filter_count = len(set(state.filter_labels))
        coefficient_power = np.mean(abs(state.filters[state.filter_labels[0]]) ** 2)
        statistics.append([filter_count, coefficient_power, state.precision_scales.mean()])
    prior_means = [1 + 1 / 2 + 1 / 3 + 1 / 4, 1, 0.5]
    np.testing.assert_allclose(np.mean(statistics, axis=0), prior_means, rtol=0.06)


def test_methods_that_model_reverberation_have_a_higher_snr_than_hdp():
    first_audio, first_reference = simulate_reverberant_speaker(CIRCULAR_ARRAY_4, 20, 0.5, 3)
    second_audio, second_reference = simulate_reverberant_speaker(CIRCULAR_ARRAY_4, 150, 0.5, 3, speaker_index=1)
    mixture = first_audio + second_audio
    settings = api.WindowSettings(high_hz=4000, sweeps=8, burn_in=4)
    snr_db = {}
    for method in ("hdp", "cascade", "single", "dpar"):
        sources = api.separate(
            mixture, CIRCULAR_ARRAY_4, rate=RATE, method=method, sources=2, settings=settings
        ).sources
        assert compute_max_error_deg(get_azimuths_deg(sources), [20, 150]) < 8
        snr_db[method] = np.mean(
            [
                max(compute_snr_db(source.audio, reference) for source in sources)
                for reference in (first_reference, second_reference)
            ]
        )
    assert min(snr_db["dpar"], snr_db["single"], snr_db["cascade"]) > snr_db["hdp"] + 0.3, snr_db


@pytest.mark.parametrize("method", ["hdp", "dpar", "cascade"])
def test_separate_returns_no_source_for_silence_and_finite_audio_for_a_muted_segment(method):
    audio = simulate_reverberant_speaker(CIRCULAR_ARRAY_4, 20, 0.2, 1.5)[0]
    audio[8000:14000] = 0
    settings = api.WindowSettings(high_hz=3000, sweeps=2, burn_in=2)
    assert not api.separate(0 * audio, CIRCULAR_ARRAY_4, rate=RATE, method=method, settings=settings).sources
    assert np.isfinite(
        api.separate(audio, CIRCULAR_ARRAY_4, rate=RATE, method=method, settings=settings).sources[0].audio
    ).all()
