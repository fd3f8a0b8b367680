"""A variational Bayesian hidden Markov model (VB-HMM; Beal, 2003) of MUSIC spectra, as in Otsuka, section 7.3.1.

Each direction is inactive (state 0) or active (state 1), and emits its value of the spectrum from that state's
Gaussian. Its next state depends on one of four transition cases (table 7.1), numbered as twice its own state, plus one
if either neighboring direction is active.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from bnp_audition.dsp.jit import inline, kernel
from bnp_audition.utils.array_types import Array

DEFAULT_MAX_ITERATIONS = 100

_PRIOR_TRANSITION_COUNT = 1.0  # α₀
_PRIOR_MEAN_PSEUDOCOUNT = 1.0  # β₀
_PRIOR_PRECISION_SHAPE = 1.0  # a₀
# b₀ in dB². The thesis has 500, for spectra that include the signal level. The normalized spectra here span only a
# few dB, so that prior would dominate the variances.
_PRIOR_PRECISION_RATE = 5.0
_CONVERGENCE_TOLERANCE_DB = 1e-3  # training stops when both means change by less than this


@dataclass(frozen=True, eq=False)
class VbHmm:
    """A distribution over the parameters of the HMM: beta for the transitions, Gaussian-gamma for the emissions.

    Attributes:
        transition_counts: The beta parameters α̂, of shape (4 cases, 2 next states).
        mean_db: The expected emission mean m̂ in dB. Like the following, it has shape (2,): inactive, active.
        mean_pseudocount: The number of observations β̂ that `mean_db` is based on.
        precision_shape: The shape â of the gamma distribution of the emission precision.
        precision_rate: The rate b̂ of that distribution, in dB².
    """

    transition_counts: Array
    mean_db: Array
    mean_pseudocount: Array
    precision_shape: Array
    precision_rate: Array

    @classmethod
    def make_prior(cls, mean_db: float) -> VbHmm:
        """Return the prior of equations 7.7 and 7.9, in which both states have the mean m₀ = `mean_db`."""
        return cls(
            transition_counts=np.full((4, 2), _PRIOR_TRANSITION_COUNT),
            mean_db=np.full(2, mean_db),
            mean_pseudocount=np.full(2, _PRIOR_MEAN_PSEUDOCOUNT),
            precision_shape=np.full(2, _PRIOR_PRECISION_SHAPE),
            precision_rate=np.full(2, _PRIOR_PRECISION_RATE),
        )

    @property
    def std_db(self) -> Array:
        """The emission standard deviation of each state at the expected precision, in dB."""
        return np.sqrt(self.precision_rate / self.precision_shape)

    def compute_expected_log_transitions(self) -> Array:
        """Return the expected log transition probabilities, of shape (4 cases, 2 next states)."""
        totals = self.transition_counts.sum(axis=1, keepdims=True)
        return scipy.special.digamma(self.transition_counts) - scipy.special.digamma(totals)

    def compute_expected_log_emissions(self, spectra: Array) -> Array:
        """Return the expected log density of each value of `spectra`, in dB, with a last axis for the 2 states."""
        constants = (
            scipy.special.digamma(self.precision_shape)
            - np.log(2 * np.pi * self.precision_rate)
            - 1 / self.mean_pseudocount
        )
        log_densities = [
            0.5 * (constant - ((spectra - mean_db) / std_db) ** 2)
            for constant, mean_db, std_db in zip(constants, self.mean_db, self.std_db, strict=True)
        ]
        return np.stack(log_densities, axis=-1)

    def compute_log_predictive(self, spectra: Array) -> Array:
        """Return the log predictive density of each value of `spectra`, in dB, with a last axis for the 2 states.

        It is the Student's t density of equation 7.25.
        """
        # The degrees of freedom times the squared scale.
        dispersion = 2 * self.precision_rate * (1 + self.mean_pseudocount) / self.mean_pseudocount
        constants = np.log(scipy.special.poch(self.precision_shape, 0.5)) - 0.5 * np.log(np.pi * dispersion)
        squared_deviations = (spectra[..., None] - self.mean_db) ** 2
        return constants - (self.precision_shape + 0.5) * np.log1p(squared_deviations / dispersion)


@dataclass(frozen=True, eq=False)
class StatePosterior:
    """The result of the E-step.

    Attributes:
        active_probability: The probability of state 1, of shape (spectra, directions).
        transition_counts: The expected number of transitions, of shape (4 cases, 2 next states).
        log_normalizer: The log normalizing constant of the forward recursion.
    """

    active_probability: Array
    transition_counts: Array
    log_normalizer: float


def infer_states(spectra: Array, model: VbHmm, neighbor_indices: Array) -> StatePosterior:
    """Run the E-step, a forward-backward recursion for each direction (equations 7.15 to 7.18).

    Args:
        spectra: MUSIC spectra in dB, of shape (spectra, directions).
        model: The current distribution over the parameters.
        neighbor_indices: The left and right neighbor of each direction, or −1 for none, of shape (directions, 2).

    Returns:
        The posterior over the states.
    """
    log_emissions = model.compute_expected_log_emissions(spectra)
    max_log_emissions = np.maximum(log_emissions[..., :1], log_emissions[..., 1:])
    emissions = np.exp(log_emissions - max_log_emissions)
    transitions = np.exp(model.compute_expected_log_transitions())
    active_probability, transition_counts, log_scale = _run_forward_backward(emissions, transitions, neighbor_indices)
    return StatePosterior(active_probability, transition_counts, log_scale + max_log_emissions.sum())


def update_parameters(spectra: Array, states: StatePosterior, prior: VbHmm) -> VbHmm:
    """Run the M-step (equations 7.12 to 7.14). It uses sums instead of means, which are 0/0 for an unused state.

    Args:
        spectra: MUSIC spectra in dB, of shape (spectra, directions).
        states: The posterior over the states.
        prior: The prior, whose two states have the same mean.

    Returns:
        The posterior over the parameters.
    """
    active_probability = states.active_probability.ravel()
    responsibilities = np.stack([1 - active_probability, active_probability])
    deviations = spectra.ravel() - prior.mean_db[0]
    counts = responsibilities.sum(axis=1)
    sums = responsibilities @ deviations
    sums_of_squares = responsibilities @ deviations**2
    mean_pseudocount = prior.mean_pseudocount + counts
    return VbHmm(
        transition_counts=prior.transition_counts + states.transition_counts,
        mean_db=prior.mean_db + sums / mean_pseudocount,
        mean_pseudocount=mean_pseudocount,
        precision_shape=prior.precision_shape + counts / 2,
        precision_rate=prior.precision_rate + (sums_of_squares - sums**2 / mean_pseudocount) / 2,
    )


def train_vb_hmm(spectra: Array, circular: bool, *, max_iterations: int = DEFAULT_MAX_ITERATIONS) -> VbHmm | None:
    """Fit the model by variational EM, starting from the states that a threshold gives.

    Args:
        spectra: Finite MUSIC spectra in dB, of shape (spectra, directions).
        circular: Whether the azimuth grid wraps around.
        max_iterations: Maximum number of iterations.

    Returns:
        The posterior over the parameters, or None if a state is unused or the active state has the lower mean.
    """
    threshold_db = float(spectra.mean() + spectra.std())  # m₀; most directions are inactive at any time
    prior = VbHmm.make_prior(threshold_db)
    neighbor_indices = _make_neighbor_indices(spectra.shape[1], circular)
    initial_states = StatePosterior((spectra > threshold_db).astype(float), np.zeros((4, 2)), 0.0)
    model = update_parameters(spectra, initial_states, prior)
    for _ in range(max_iterations):
        previous_mean_db = model.mean_db
        model = update_parameters(spectra, infer_states(spectra, model, neighbor_indices), prior)
        if abs(model.mean_db - previous_mean_db).max() < _CONVERGENCE_TOLERANCE_DB:
            break
    uses_both_states = (model.mean_pseudocount - prior.mean_pseudocount).min() >= 1
    return model if uses_both_states and model.mean_db[1] > model.mean_db[0] else None


def _make_neighbor_indices(direction_count: int, circular: bool) -> Array:
    indices = np.arange(direction_count)[:, None] + [-1, 1]
    return indices % direction_count if circular else np.where(indices < direction_count, indices, -1)


@inline
def _compute_isolation_probability(forward: Array, neighbor_indices: Array, t: int, d: int) -> float:
    """Return the forward probability that both neighbors of direction `d` are inactive at time `t`."""
    left, right = neighbor_indices[d, 0], neighbor_indices[d, 1]
    return (forward[t, left, 0] if left >= 0 else 1.0) * (forward[t, right, 0] if right >= 0 else 1.0)


@kernel
def _run_forward_backward(emissions: Array, transitions: Array, neighbor_indices: Array) -> tuple[Array, Array, float]:
    """Return the probabilities of state 1, the expected transition counts, and the log of the product of the scales.

    Each direction is a separate Markov chain, whose neighbors are marginalized under their forward probabilities.
    `emissions` has shape (spectra, directions, 2), and `transitions` has shape (4 cases, 2 next states).
    """
    spectrum_count, direction_count, _ = emissions.shape
    forward = np.zeros((spectrum_count + 1, direction_count, 2))
    forward[0, :, 0] = 1
    scales = np.empty((spectrum_count, direction_count))
    log_scale = 0.0
    for t in range(spectrum_count):
        for d in range(direction_count):
            isolation_probability = _compute_isolation_probability(forward, neighbor_indices, t, d)
            for case in range(4):
                neighbor_probability = 1 - isolation_probability if case % 2 else isolation_probability
                case_probability = forward[t, d, case // 2] * neighbor_probability
                for state in range(2):
                    forward[t + 1, d, state] += case_probability * transitions[case, state] * emissions[t, d, state]
            scales[t, d] = forward[t + 1, d, 0] + forward[t + 1, d, 1]
            for state in range(2):
                forward[t + 1, d, state] /= scales[t, d]
            log_scale += np.log(scales[t, d])

    active_probability = np.empty((spectrum_count, direction_count))
    transition_counts = np.zeros((4, 2))
    backward = np.ones((direction_count, 2))
    previous_backward = np.empty((direction_count, 2))
    for t in range(spectrum_count - 1, -1, -1):
        previous_backward[:] = 0
        for d in range(direction_count):
            active_probability[t, d] = forward[t + 1, d, 1] * backward[d, 1]
            isolation_probability = _compute_isolation_probability(forward, neighbor_indices, t, d)
            for case in range(4):
                neighbor_probability = 1 - isolation_probability if case % 2 else isolation_probability
                weight = neighbor_probability / scales[t, d]
                for state in range(2):
                    message = weight * transitions[case, state] * emissions[t, d, state] * backward[d, state]
                    previous_backward[d, case // 2] += message
                    transition_counts[case, state] += forward[t, d, case // 2] * message
        backward, previous_backward = previous_backward, backward
    return active_probability, transition_counts, log_scale
