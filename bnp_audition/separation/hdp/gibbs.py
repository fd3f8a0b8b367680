"""The collapsed Gibbs sampler of the hierarchical Dirichlet process (Otsuka, section 3.3.2)."""

from __future__ import annotations

import numpy as np

from bnp_audition.separation.hdp import concentrations
from bnp_audition.separation.hdp.bin_assignment import sample_bin_labels
from bnp_audition.separation.hdp.direction_assignment import DirectionSampler, WishartPrior
from bnp_audition.separation.hdp.state import MAX_COMPONENTS, MixtureState, Observations, accumulate_statistics
from bnp_audition.utils.array_types import Array


class HdpSampler:
    """Draws the labels z and the directions w, with the proportions π and φ and the spatial precisions integrated out.

    Args:
        observations: Data and constants of the model.
        labels: `(bins, frames)` initial component of each time-frequency bin. Not all may be `SILENT_LABEL`.
        directions: `(components,)` initial direction index of each component.
        rng: Random number generator.

    Attributes:
        state: Current labels, components and statistics.
        alpha: Concentration α of each frame's mixture weights.
        gamma: Concentration γ of the global mixture weights.
        kappa: Concentration κ of the direction prior.
    """

    def __init__(self, observations: Observations, labels: Array, directions: Array, rng: np.random.Generator) -> None:
        bin_count, frame_count, microphone_count = observations.scaled_spectra.shape
        self.observations = observations
        self.alpha = self.gamma = self.kappa = 1.0
        self.state = MixtureState(
            labels=labels.astype(np.uint8),
            directions=np.pad(directions.astype(np.int64), (0, MAX_COMPONENTS - len(directions))),
            weights=np.zeros(MAX_COMPONENTS + 1),
            sizes=np.zeros(MAX_COMPONENTS, np.int64),
            counts_by_frame=np.zeros((frame_count, MAX_COMPONENTS), np.int32),
            counts_by_frequency=np.zeros((MAX_COMPONENTS, bin_count), np.int64),
            scatter=np.zeros((MAX_COMPONENTS, bin_count, microphone_count**2)),
        )
        self._rng = rng
        self._wishart_prior = WishartPrior(observations)
        self.recompute_statistics()
        has_weight = np.append(self.state.sizes > 0, True)
        self.state.weights[has_weight] = 1 / has_weight.sum()
        self.sample_hyperparameters()

    def recompute_statistics(self) -> None:
        """Recompute the counts and scatter matrices. Call this after changing `observations.scaled_spectra`."""
        state = self.state
        for statistic in (state.sizes, state.counts_by_frame, state.counts_by_frequency, state.scatter):
            statistic[:] = 0
        accumulate_statistics(self.observations, state)

    def run_sweep(self) -> None:
        """Draw every latent variable once."""
        self.sample_labels()
        self.sample_directions()
        self.sample_hyperparameters()

    def sample_labels(self) -> None:
        """Draw the component of every time-frequency bin (equation 3.11)."""
        sample_bin_labels(self.observations, self.state, self.alpha, self.gamma, self.kappa, self._rng)

    def sample_directions(self) -> None:
        """Draw the direction of every active component (equation 3.12)."""
        DirectionSampler(self._wishart_prior, self.state).sample_directions(self.kappa, self._rng)

    def sample_hyperparameters(self) -> None:
        """Draw the table counts, and then α, γ, β and κ."""
        state = self.state
        rng = self._rng
        active_components = np.flatnonzero(state.sizes)
        prior_counts = self.alpha * state.weights[:-1]
        table_counts = concentrations.sample_table_counts(state.counts_by_frame, prior_counts, rng)[active_components]
        self.alpha = concentrations.sample_alpha(self.alpha, state.counts_by_frame.sum(axis=1), table_counts.sum(), rng)
        self.gamma = concentrations.sample_dp_concentration(
            self.gamma, len(active_components), table_counts.sum(), concentrations.GAMMA_PRIOR, rng
        )
        weights = concentrations.sample_global_weights(table_counts, self.gamma, rng)
        state.weights[np.append(active_components, MAX_COMPONENTS)] = weights
        direction_count = self.observations.steering_vectors.shape[1]
        components_per_direction = np.bincount(state.directions[active_components], minlength=direction_count)
        self.kappa = concentrations.sample_kappa(self.kappa, components_per_direction, rng)
