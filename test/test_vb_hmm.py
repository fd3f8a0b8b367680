"""Tests of the VB-HMM and the particle filter of Otsuka's chapter 7 against exact enumeration."""

import itertools

import numpy as np
import pytest
from scipy.special import betaln, digamma, gammaln, logsumexp
from scipy.stats import t as student_t

from bnp_audition.localization.peak_picking import find_peaks
from bnp_audition.tracking.music.particle_filter import ParticleFilter
from bnp_audition.tracking.music.vb_hmm import StatePosterior, VbHmm, infer_states, train_vb_hmm, update_parameters

MODEL = VbHmm(
    transition_counts=np.array([[20.0, 2], [5, 4], [3, 9], [2, 12]]),
    mean_db=np.array([1.0, 5]),
    mean_pseudocount=np.array([30.0, 9]),
    precision_shape=np.array([9.0, 4]),
    precision_rate=np.array([25.0, 14]),
)


def make_uncoupled_neighbor_indices(direction_count):
    return np.full((direction_count, 2), -1)


def simulate_two_state_spectra(seed=0, spectrum_count=150, direction_count=12):
    rng = np.random.default_rng(seed)
    is_active = np.repeat(rng.random((spectrum_count // 10, direction_count)) < 0.2, 10, axis=0)
    return np.where(is_active, rng.normal(9, 1.5, is_active.shape), rng.normal(2, 1, is_active.shape))


def compute_kl_divergence(q, p):
    """Return KL(q ‖ p) for two distributions over the parameters of the HMM."""
    beta_terms = betaln(*p.transition_counts.T) - betaln(*q.transition_counts.T)
    beta_terms += ((q.transition_counts - p.transition_counts) * q.compute_expected_log_transitions()).sum(axis=1)
    gamma_terms = (q.precision_shape - p.precision_shape) * digamma(q.precision_shape)
    gamma_terms += gammaln(p.precision_shape) - gammaln(q.precision_shape)
    gamma_terms += p.precision_shape * np.log(q.precision_rate / p.precision_rate)
    gamma_terms += q.precision_shape * (p.precision_rate / q.precision_rate - 1)
    count_ratio = p.mean_pseudocount / q.mean_pseudocount
    mean_terms = p.mean_pseudocount * q.precision_shape / q.precision_rate * (q.mean_db - p.mean_db) ** 2
    gaussian_terms = 0.5 * (count_ratio - np.log(count_ratio) - 1 + mean_terms)
    return beta_terms.sum() + gamma_terms.sum() + gaussian_terms.sum()


def test_forward_backward_matches_path_enumeration():
    spectra = np.random.default_rng(0).uniform(0, 6, (7, 1))
    log_emissions = MODEL.compute_expected_log_emissions(spectra)[:, 0]
    log_transitions = MODEL.compute_expected_log_transitions()
    state_paths = np.array(list(itertools.product((0, 1), repeat=7)))
    cases = 2 * np.pad(state_paths, ((0, 0), (1, 0)))[:, :-1]
    log_joint = (log_emissions[np.arange(7), state_paths] + log_transitions[cases, state_paths]).sum(axis=1)
    path_probabilities = np.exp(log_joint - logsumexp(log_joint))
    expected_counts = np.zeros((4, 2))
    np.add.at(expected_counts, (cases, state_paths), path_probabilities[:, None])

    states = infer_states(spectra, MODEL, make_uncoupled_neighbor_indices(1))
    np.testing.assert_allclose(states.active_probability[:, 0], path_probabilities @ state_paths)
    np.testing.assert_allclose(states.transition_counts, expected_counts, atol=1e-12)
    assert states.log_normalizer == pytest.approx(logsumexp(log_joint))


@pytest.mark.parametrize("seed", range(3))
def test_evidence_lower_bound_never_decreases_without_neighbor_coupling(seed):
    spectra = simulate_two_state_spectra(seed)
    prior = VbHmm.make_prior(4.0)
    model = update_parameters(spectra, StatePosterior((spectra > 1.5).astype(float), np.zeros((4, 2)), 0.0), prior)
    lower_bounds = []
    for _ in range(25):
        states = infer_states(spectra, model, make_uncoupled_neighbor_indices(12))
        lower_bounds.append(states.log_normalizer - compute_kl_divergence(model, prior))
        model = update_parameters(spectra, states, prior)
    assert np.diff(lower_bounds).min() > -1e-7
    assert lower_bounds[-1] > lower_bounds[0] + 100


def test_training_recovers_the_emission_parameters_of_both_states():
    model = train_vb_hmm(simulate_two_state_spectra(spectrum_count=600), circular=True)
    np.testing.assert_allclose(model.mean_db, [2, 9], atol=0.15)
    np.testing.assert_allclose(model.std_db, [1, 1.5], atol=0.15)


def test_training_returns_none_for_constant_spectra():
    assert train_vb_hmm(np.full((50, 8), 3.0), circular=True) is None


def test_predictive_density_equals_students_t():
    values_db = np.linspace(-3, 9, 7)
    variance_factor = (1 + MODEL.mean_pseudocount) / MODEL.mean_pseudocount
    scale = np.sqrt(variance_factor * MODEL.precision_rate / MODEL.precision_shape)
    expected = student_t.logpdf(values_db[:, None], 2 * MODEL.precision_shape, MODEL.mean_db, scale)
    np.testing.assert_allclose(MODEL.compute_log_predictive(values_db), expected)


def test_particle_marginals_approach_the_exact_filter():
    direction_count = 7
    max_sources = 2
    states = np.array(list(itertools.product((0, 1), repeat=direction_count)))
    active_counts = states.sum(axis=1)
    cases = 2 * states + (np.roll(states, 1, axis=1) | np.roll(states, -1, axis=1))
    transition_probabilities = MODEL.transition_counts / MODEL.transition_counts.sum(axis=1, keepdims=True)
    transition_matrix = transition_probabilities[cases[:, None], states].prod(axis=2)
    posterior = (active_counts == 0).astype(float)
    particle_filter = ParticleFilter(direction_count, True, max_sources=max_sources, particle_count=40_000, seed=0)
    for spectrum in np.random.default_rng(2).uniform(0, 7, (8, direction_count)):
        active_peak_counts = states[:, find_peaks(spectrum, circular=True)].sum(axis=1)
        is_allowed = (active_peak_counts == active_counts) & (active_counts <= max_sources)
        log_likelihoods = MODEL.compute_log_predictive(spectrum)[np.arange(direction_count), states].sum(axis=1)
        posterior = posterior @ transition_matrix * is_allowed * np.exp(log_likelihoods)
        posterior /= posterior.sum()
        np.testing.assert_allclose(particle_filter.update_posterior(spectrum, MODEL), posterior @ states, atol=0.02)
