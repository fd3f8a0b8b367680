"""The particle filter that estimates which directions are active, given the spectra so far (Otsuka, section 7.3.2)."""

from __future__ import annotations

import numpy as np
import scipy

from bnp_audition.localization.peak_picking import find_peaks, get_neighbors
from bnp_audition.tracking.music.vb_hmm import VbHmm
from bnp_audition.utils.array_types import Array

# The transition model can outweigh the likelihood, so the proposal must also sample the less likely state.
_MIN_PROPOSAL_PROBABILITY = 0.05


class ParticleFilter:
    """A particle filter over the binary states of all directions. Only peaks of the spectrum can be active.

    Args:
        direction_count: Number of directions in the azimuth grid.
        circular: Whether the grid wraps around.
        max_sources: Maximum number of directions that are active in one particle.
        particle_count: Number of particles.
        seed: Seed of the random number generator.
    """

    def __init__(
        self, direction_count: int, circular: bool, *, max_sources: int, particle_count: int, seed: int
    ) -> None:
        self._circular = circular
        self._max_sources = max_sources
        self._states = np.zeros((particle_count, direction_count), bool)
        self._rng = np.random.default_rng(seed)

    def update_posterior(self, spectrum: Array, model: VbHmm) -> Array:
        """Filter one MUSIC `spectrum` under `model`, and return each direction's probability of being active.

        `spectrum` is in dB and has shape (directions,), as does the result. The weights are those of equation 7.22.
        """
        peak_indices = find_peaks(spectrum, self._circular)
        log_likelihoods = model.compute_log_predictive(spectrum[peak_indices])
        log_likelihood_ratios = log_likelihoods[:, 1] - log_likelihoods[:, 0]
        peak_states, log_proposal = self._sample_proposal(log_likelihood_ratios)
        states = np.zeros_like(self._states)
        states[:, peak_indices] = peak_states

        log_prior = self._compute_log_transition_probability(states, model)
        weights = scipy.special.softmax(peak_states @ log_likelihood_ratios + log_prior - log_proposal)
        self._states = states[self._resample_systematically(weights)]
        return (weights @ states).clip(0, 1)

    def reset_states(self) -> None:
        """Make every direction inactive in every particle, as after an interval of silence."""
        self._states[:] = False

    def _sample_proposal(self, log_likelihood_ratios: Array) -> tuple[Array, Array]:
        """Return the sampled states of the peaks, of shape (particles, peaks), and each particle's log probability.

        This replaces equation 7.21. The peaks are sampled in descending order of height, and once `max_sources` are
        active, the rest are inactive with probability 1.
        """
        probabilities = scipy.special.expit(log_likelihood_ratios).clip(
            _MIN_PROPOSAL_PROBABILITY, 1 - _MIN_PROPOSAL_PROBABILITY
        )
        samples = self._rng.random((len(self._states), len(probabilities))) < probabilities
        is_below_limit = np.cumsum(samples, axis=1) - samples < self._max_sources
        log_probabilities = np.where(samples, np.log(probabilities), np.log1p(-probabilities))
        return samples & is_below_limit, np.where(is_below_limit, log_probabilities, 0).sum(axis=1)

    def _compute_log_transition_probability(self, next_states: Array, model: VbHmm) -> Array:
        """Return the log probability of each particle's transition to its row of `next_states` (equation 7.26)."""
        left, right = get_neighbors(self._states, self._circular)
        cases = 2 * self._states.view(np.uint8) + (left | right).view(np.uint8)
        log_transitions = np.log(model.transition_counts / model.transition_counts.sum(axis=1, keepdims=True))
        return log_transitions.ravel()[2 * cases + next_states].sum(axis=1)

    def _resample_systematically(self, weights: Array) -> Array:
        """Return the indices of the particles that systematic resampling selects."""
        positions = (self._rng.random() + np.arange(len(weights))) / len(weights)
        return np.searchsorted(np.cumsum(weights)[:-1], positions)
