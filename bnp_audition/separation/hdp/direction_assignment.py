"""The Gibbs update of the direction of every mixture component (Otsuka, equation 3.12)."""

from __future__ import annotations

import numpy as np
import scipy

from bnp_audition.dsp.hermitian import compute_log_determinants, pack_hermitian, pack_outer_product
from bnp_audition.separation.hdp.state import MixtureState, Observations
from bnp_audition.utils.array_types import Array


class WishartPrior:
    """The prior of each direction's spatial precision matrix: ν = M and inverse scale qqᴴ + εI (equation 3.6).

    Attributes:
        steering_outer_products: `(bins, directions, M²)` packed qqᴴ of the steering vectors in `observations`.
        loading_matrix: `(M²,)` packed εI.
    """

    def __init__(self, observations: Observations) -> None:
        loading = observations.diagonal_loading
        self._microphone_count = observations.scaled_spectra.shape[2]
        # Packing one frequency bin at a time limits the peak memory.
        self.steering_outer_products = np.stack([pack_outer_product(q) for q in observations.steering_vectors])
        self.loading_matrix = pack_hermitian(loading * np.eye(self._microphone_count))
        self._log_determinant = (self._microphone_count - 1) * np.log(loading) + np.log1p(loading)
        self._cumulative_log_gamma_ratios = np.append(0, np.cumsum(observations.log_gamma_ratios))

    def compute_log_evidence(self, log_determinants: Array, counts: Array) -> Array:
        """Return the `(...)` logarithm of one direction's factor in equation 3.9.

        `log_determinants` is the `(..., bins)` log det Ĝ⁻¹, and `counts` is the `(bins,)` n_fd.
        """
        constant = self._cumulative_log_gamma_ratios[counts].sum()
        constant += len(counts) * self._microphone_count * self._log_determinant
        return constant - log_determinants @ (self._microphone_count + counts)


class DirectionSampler:
    """Draws the directions of the components in `state`, with the spatial precisions of `prior` integrated out.

    It caches marginal likelihoods, so it is valid only until a time-frequency bin changes its label.
    """

    def __init__(self, prior: WishartPrior, state: MixtureState) -> None:
        self._prior = prior
        self._state = state
        self._active_components = np.flatnonzero(state.sizes)
        scatters = np.ascontiguousarray(state.scatter[self._active_components].transpose(0, 2, 1))
        self._scatter_by_component = dict(zip(self._active_components.tolist(), scatters, strict=True))
        self._prior_inverse_scales: dict[int, Array] = {}
        self._group_log_evidence: dict[tuple[int, frozenset[int]], float] = {}

        # For a component with scatter S that is the only one at its direction, the matrix determinant lemma gives
        # det(S + εI + qqᴴ) = det(S + εI)·(1 + qᴴ(S + εI)⁻¹q), so one inverse serves all directions.
        inverses = scatters + prior.loading_matrix[:, None]  # inverted in place by the next line
        base_log_determinants = np.stack([compute_log_determinants(matrices, True) for matrices in inverses])
        log_determinants = np.log1p(prior.steering_outer_products @ inverses.T).T + base_log_determinants[:, None]
        self._single_log_evidence = {
            int(k): prior.compute_log_evidence(component_log_determinants, state.counts_by_frequency[k])
            for k, component_log_determinants in zip(self._active_components, log_determinants, strict=True)
        }

    def sample_directions(self, kappa: float, rng: np.random.Generator) -> None:
        """Draw the direction of each active component in turn, in place, with the prior concentration `kappa`."""
        directions = self._state.directions
        direction_count = self._prior.steering_outer_products.shape[1]
        for k in self._active_components.tolist():
            other_components = self._active_components[self._active_components != k]
            components_per_direction = np.bincount(directions[other_components], minlength=direction_count)
            log_prior = np.log(kappa / direction_count + components_per_direction)
            probabilities = scipy.special.softmax(log_prior + self.compute_log_likelihoods(k))
            directions[k] = rng.choice(direction_count, p=probabilities)

    def compute_log_likelihoods(self, component: int) -> Array:
        """Return the `(directions,)` logarithm of the product over f in equation 3.12, for an active `component`."""
        log_likelihoods = self._single_log_evidence[component].copy()
        other_components = self._active_components[self._active_components != component]
        other_directions = self._state.directions[other_components]
        for direction in np.unique(other_directions):
            group = frozenset(other_components[other_directions == direction])
            with_component = self._compute_group_log_evidence(direction, group | {component})
            log_likelihoods[direction] = with_component - self._compute_group_log_evidence(direction, group)
        return log_likelihoods

    def _compute_group_log_evidence(self, direction: int, group: frozenset[int]) -> float:
        """Return the log marginal likelihood of the components in `group` if they are all that `direction` has."""
        components = sorted(group)
        if len(components) == 1:
            return self._single_log_evidence[components[0]][direction]
        if (direction, group) not in self._group_log_evidence:
            inverse_scale = self._get_prior_inverse_scale(direction) + self._scatter_by_component[components[0]]
            for k in components[1:]:
                inverse_scale += self._scatter_by_component[k]
            log_determinants = compute_log_determinants(inverse_scale, False)
            counts = self._state.counts_by_frequency[components].sum(axis=0)
            log_evidence = self._prior.compute_log_evidence(log_determinants, counts)
            self._group_log_evidence[direction, group] = float(log_evidence)
        return self._group_log_evidence[direction, group]

    def _get_prior_inverse_scale(self, direction: int) -> Array:
        """Return the `(M², bins)` packed qqᴴ + εI of `direction`, which is cached."""
        if direction not in self._prior_inverse_scales:
            inverse_scale = self._prior.steering_outer_products[:, direction] + self._prior.loading_matrix
            self._prior_inverse_scales[direction] = inverse_scale.T.copy()
        return self._prior_inverse_scales[direction]
