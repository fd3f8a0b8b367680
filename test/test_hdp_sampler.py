"""The Gibbs sampler of Otsuka's chapter 3, compared with a direct evaluation of its joint density (equation 3.9)."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scenes import sample_complex_normal
from scipy.special import gammaln, logsumexp

from bnp_audition.dsp.stft import normalize_bins
from bnp_audition.separation.hdp import concentrations
from bnp_audition.separation.hdp.direction_assignment import DirectionSampler, WishartPrior
from bnp_audition.separation.hdp.gibbs import HdpSampler
from bnp_audition.separation.hdp.state import MAX_COMPONENTS, make_observations

STIRLING_NUMBERS = {(0, 0): 1, (1, 1): 1, (2, 1): 1, (2, 2): 1}  # unsigned, of the first kind, up to n = 2


def make_random_observations(frame_count, bin_count, microphone_count, direction_count, loading=0.5, seed=0):
    rng = np.random.default_rng(seed)
    steering_vectors = normalize_bins(sample_complex_normal(rng, bin_count, direction_count, microphone_count))[0]
    steering_vectors /= np.linalg.norm(steering_vectors, axis=2, keepdims=True)
    spectra = sample_complex_normal(rng, frame_count, bin_count, microphone_count)
    return make_observations(spectra, steering_vectors, loading)


def compute_log_likelihood(observations, bin_directions):
    """Return the observations' factor of equation 3.9, given the `(bins, frames)` direction indices."""
    bin_count, direction_count, microphone_count = observations.steering_vectors.shape
    total = 0.0
    for f, d in itertools.product(range(bin_count), range(direction_count)):
        x = observations.scaled_spectra[f, bin_directions[f] == d].astype(complex)
        q = observations.steering_vectors[f, d]
        prior_inverse_scale = np.outer(q, q.conj()) + observations.diagonal_loading * np.eye(microphone_count)
        gamma_arguments = microphone_count - np.arange(microphone_count)
        total += (gammaln(gamma_arguments + len(x)) - gammaln(gamma_arguments)).sum()
        total += microphone_count * np.linalg.slogdet(prior_inverse_scale)[1]
        total -= (microphone_count + len(x)) * np.linalg.slogdet(prior_inverse_scale + x.T @ x.conj())[1]
    return total


def list_partitions(item_count):
    """Return every partition of `item_count` items, as canonical labels."""
    return [z for z in itertools.product(range(item_count), repeat=item_count) if z == canonicalize_labels(z)]


def canonicalize_labels(labels):
    """Renumber the components in order of first occurrence."""
    components = list(dict.fromkeys(labels))
    return tuple(components.index(label) for label in labels)


def compute_log_partition_prior(labels, alpha, gamma):
    """Return the HDP's log prior of `(bins, frames)` labels, up to a constant, summed over all table counts."""
    counts = np.array([np.bincount(frame, minlength=labels.max() + 1) for frame in labels.T])
    log_terms = []
    for table_counts in itertools.product(*(range(min(n, 1), n + 1) for n in counts.ravel())):
        multiplicities = [STIRLING_NUMBERS[n, m] for n, m in zip(counts.ravel(), table_counts, strict=True)]
        totals = np.reshape(table_counts, counts.shape).sum(axis=0)
        log_top_level = len(totals) * np.log(gamma) + gammaln(totals).sum() - gammaln(gamma + totals.sum())
        log_terms.append(np.log(multiplicities).sum() + totals.sum() * np.log(alpha) + log_top_level)
    return logsumexp(log_terms)


def enumerate_posterior(observations, alpha, gamma, kappa):
    """Return the exact probability of each state (z, w)."""
    bin_count, frame_count, _ = observations.scaled_spectra.shape
    direction_count = observations.steering_vectors.shape[1]
    prior_count = kappa / direction_count
    log_joints = {}
    for z in list_partitions(bin_count * frame_count):
        labels = np.reshape(z, (bin_count, frame_count))
        for w in itertools.product(range(direction_count), repeat=max(z) + 1):
            counts = np.bincount(w, minlength=direction_count)
            log_direction_prior = (gammaln(prior_count + counts) - gammaln(prior_count)).sum() - gammaln(kappa + len(w))
            log_prior = compute_log_partition_prior(labels, alpha, gamma) + log_direction_prior
            log_joints[z, w] = log_prior + compute_log_likelihood(observations, np.take(w, labels))
    log_normalizer = logsumexp(list(log_joints.values()))
    return {state: np.exp(log_joint - log_normalizer) for state, log_joint in log_joints.items()}


def sample_state_frequencies(observations, alpha, gamma, kappa, sweep_count):
    """Return the relative frequency of each state (z, w) in a chain with fixed concentrations."""
    rng = np.random.default_rng(1)
    sampler = HdpSampler(observations, np.zeros(observations.scaled_spectra.shape[:2], int), np.zeros(1, int), rng)
    sampler.alpha = alpha
    sampler.gamma = gamma
    sampler.kappa = kappa
    state = sampler.state
    frequencies = Counter()
    for sweep in range(sweep_count):
        active = np.flatnonzero(state.sizes)
        table_counts = concentrations.sample_table_counts(state.counts_by_frame, alpha * state.weights[:-1], rng)
        weights = concentrations.sample_global_weights(table_counts[active], gamma, rng)
        state.weights[np.append(active, MAX_COMPONENTS)] = weights
        sampler.sample_labels()
        if sweep % 8 == 0:
            sampler.sample_directions()
        labels = state.labels.ravel().tolist()
        directions = tuple(state.directions[list(dict.fromkeys(labels))].tolist())
        frequencies[canonicalize_labels(labels), directions] += 1 / sweep_count
    return frequencies


def test_state_frequencies_match_the_exact_posterior():
    observations = make_random_observations(
        frame_count=2, bin_count=2, microphone_count=2, direction_count=2, loading=0.2
    )
    expected = enumerate_posterior(observations, alpha=2.0, gamma=1.5, kappa=1.0)
    sampled = sample_state_frequencies(observations, alpha=2.0, gamma=1.5, kappa=1.0, sweep_count=20_000)
    assert max(expected.values()) > 0.05
    total_variation_distance = sum(abs(expected[state] - sampled[state]) for state in expected) / 2
    assert total_variation_distance < 0.04


def test_component_count_follows_the_prior_if_the_likelihood_is_flat():
    # With one direction, all labelings have the same likelihood.
    observations = make_random_observations(frame_count=2, bin_count=2, microphone_count=2, direction_count=1)
    prior = np.zeros(4)
    for z in list_partitions(4):
        prior[max(z)] += np.exp(compute_log_partition_prior(np.reshape(z, (2, 2)), alpha=3.0, gamma=2.0))
    frequencies = sample_state_frequencies(observations, alpha=3.0, gamma=2.0, kappa=1.0, sweep_count=10_000)
    sampled = np.zeros(4)
    for (z, _), frequency in frequencies.items():
        sampled[max(z)] += frequency
    np.testing.assert_allclose(sampled, prior / prior.sum(), atol=0.025)


@pytest.mark.parametrize("microphone_count", [2, 5])
def test_direction_likelihoods_are_ratios_of_the_joint_density(microphone_count):
    """Equation 3.12 must follow from equation 3.9."""
    observations = make_random_observations(
        frame_count=9, bin_count=3, microphone_count=microphone_count, direction_count=4
    )
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, (3, 9))
    directions = np.array([1, 1, 3, 0])
    state = HdpSampler(observations, labels, directions, rng).state
    for k in range(4):
        expected = [
            compute_log_likelihood(observations, np.where(labels == k, d, directions[labels])) for d in range(4)
        ]
        actual = DirectionSampler(WishartPrior(observations), state).compute_log_likelihoods(k)
        np.testing.assert_allclose(actual - actual[0], np.subtract(expected, expected[0]), atol=1e-4)


def test_label_probabilities_are_ratios_of_the_joint_density():
    """Equation 3.11 must follow from equation 3.9.

    The first label is drawn repeatedly from the same state, in which a new component has zero weight.
    """
    observations = make_random_observations(
        frame_count=6, bin_count=2, microphone_count=3, direction_count=3, loading=1.0, seed=3
    )
    labels = np.array([[0, 0, 1, 2, 1, 2], [1, 2, 0, 0, 1, 2]])
    directions = np.array([2, 0, 1])
    weights = np.array([0.5, 0.2, 0.3])
    alpha = 4.0
    other_counts = [0, 1, 0]  # n_tk of the first frame without its first label
    log_joints = np.log(alpha * weights + other_counts)
    for k in range(3):
        candidate_labels = np.append(k, labels.ravel()[1:]).reshape(2, 6)
        log_joints[k] += compute_log_likelihood(observations, directions[candidate_labels])

    sampler = HdpSampler(observations, labels, directions, np.random.default_rng(0))
    sampler.alpha = alpha
    sampler.state.weights[:] = np.pad(weights, (0, MAX_COMPONENTS - 2))
    initial_state = [array.copy() for array in sampler.state]
    draw_count = 6000
    frequencies = np.zeros(3)
    for _ in range(draw_count):
        for array, initial_array in zip(sampler.state, initial_state, strict=True):
            array[:] = initial_array
        sampler.sample_labels()
        frequencies[sampler.state.labels[0, 0]] += 1 / draw_count
    np.testing.assert_allclose(frequencies, np.exp(log_joints - logsumexp(log_joints)), atol=0.02)


def compute_chain_mean(sample_next, step_count=6000, burn_in_count=100):
    rng = np.random.default_rng(0)
    chain = [1.0]
    for _ in range(step_count):
        chain.append(sample_next(chain[-1], rng))
    return np.mean(chain[burn_in_count:])


def integrate_posterior_mean(prior, compute_log_factor):
    """Return the mean of the gamma `prior` times a likelihood factor, by quadrature on a logarithmic grid."""
    grid = np.geomspace(1e-6, 100, 20_000)
    log_density = prior.shape * np.log(grid) - prior.rate * grid + compute_log_factor(grid)
    return np.exp(log_density - logsumexp(log_density)) @ grid


def test_alpha_chain_has_the_posterior_mean():
    bins_per_frame = np.array([30, 20, 25])
    table_count = 12
    expected = integrate_posterior_mean(
        concentrations.ALPHA_PRIOR,
        lambda alpha: table_count * np.log(alpha) + sum(gammaln(alpha) - gammaln(alpha + n) for n in bins_per_frame),
    )
    actual = compute_chain_mean(lambda alpha, rng: concentrations.sample_alpha(alpha, bins_per_frame, table_count, rng))
    assert actual == pytest.approx(expected, rel=0.05)


def test_gamma_chain_has_the_posterior_mean():
    component_count = 4
    table_count = 12
    prior = concentrations.GAMMA_PRIOR
    expected = integrate_posterior_mean(
        prior, lambda gamma: component_count * np.log(gamma) + gammaln(gamma) - gammaln(gamma + table_count)
    )
    actual = compute_chain_mean(
        lambda gamma, rng: concentrations.sample_dp_concentration(gamma, component_count, table_count, prior, rng)
    )
    assert actual == pytest.approx(expected, rel=0.05)


def test_kappa_chain_has_the_posterior_mean():
    components_per_direction = np.array([3, 0, 1, 0, 0, 2])

    def compute_log_factor(kappa):
        prior_count = kappa / len(components_per_direction)
        direction_terms = sum(gammaln(prior_count + c) - gammaln(prior_count) for c in components_per_direction)
        return gammaln(kappa) - gammaln(kappa + components_per_direction.sum()) + direction_terms

    expected = integrate_posterior_mean(concentrations.KAPPA_PRIOR, compute_log_factor)
    actual = compute_chain_mean(lambda kappa, rng: concentrations.sample_kappa(kappa, components_per_direction, rng))
    assert actual == pytest.approx(expected, rel=0.05)
