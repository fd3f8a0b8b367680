"""The Gibbs update of the mixture component of every time-frequency bin (Otsuka, equation 3.11).

This is the sampler's inner loop. A direction is active if an active component has it. The active directions are listed
in `active_directions`, and a slot is an index into that list.
"""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.dsp.hermitian import compute_log_determinants, fill_outer_product, update_inverse_rank_one
from bnp_audition.dsp.jit import inline, kernel
from bnp_audition.separation.hdp.state import SILENT_LABEL, MixtureState, Observations
from bnp_audition.utils.array_types import Array

_MIN_LOG_LIKELIHOOD_RATIO = -30.0  # relative to the best direction; smaller likelihoods are treated as zero


@inline
def _sample_categorical(weights: Array, count: int, uniform: float) -> int:
    """Return an index below `count` with probability proportional to `weights`, given a `uniform` draw in [0, 1)."""
    total = 0.0
    for index in range(count):
        total += weights[index]
    remainder = uniform * total
    selected = 0
    for index in range(count):
        if weights[index] > 0:
            selected = index
            remainder -= weights[index]
            if remainder < 0:
                break
    return selected


@inline
def _sample_prior_direction(
    active_directions: Array,
    slot_count: int,
    components_per_direction: Array,
    component_count: int,
    kappa: float,
    uniform: float,
) -> int:
    """Return a direction with probability proportional to κ/D + c_d, given a `uniform` draw in [0, 1)."""
    direction_count = len(components_per_direction)
    remainder = uniform * (kappa + component_count) - kappa  # negative selects the uniform term κ/D
    direction = min(int(-remainder / kappa * direction_count), direction_count - 1)
    for slot in range(slot_count):
        if remainder >= 0:
            direction = active_directions[slot]
        remainder -= components_per_direction[active_directions[slot]]
    return direction


@kernel
def _compute_wishart_posteriors(
    observations: Observations, state: MixtureState, f: int, active_directions: Array, slot_count: int
) -> tuple[Array, Array, Array]:
    """Return the packed Ĝ, log det Ĝ⁻¹ and n_fd of equation 3.10 for each slot, at frequency bin `f`."""
    microphone_count = observations.scaled_spectra.shape[2]
    packed_size = microphone_count * microphone_count
    matrices = np.empty((packed_size, slot_count))
    counts = np.zeros(slot_count, np.int64)
    inverse_scale = np.empty(packed_size)
    for slot in range(slot_count):
        fill_outer_product(observations.steering_vectors[f, active_directions[slot]], inverse_scale)
        for m in range(microphone_count):
            inverse_scale[m * microphone_count + m] += observations.diagonal_loading
        for k in range(len(state.sizes)):
            if state.sizes[k] and state.directions[k] == active_directions[slot]:
                counts[slot] += state.counts_by_frequency[k, f]
                for entry in range(packed_size):
                    inverse_scale[entry] += state.scatter[k, f, entry]
        for entry in range(packed_size):
            matrices[entry, slot] = inverse_scale[entry]
    log_determinants = compute_log_determinants(matrices, True)  # also inverts `matrices` in place
    return np.ascontiguousarray(matrices.T), log_determinants, counts


@kernel
def _index_active_directions(
    state: MixtureState, active_directions: Array, slot_by_direction: Array, components_per_direction: Array
) -> tuple[int, int, int]:
    """Fill the three arrays from `state`; an inactive direction gets slot −1.

    Returns:
        The number of active directions, the number of active components, and the highest active component plus 1.
    """
    slot_by_direction[:] = -1
    components_per_direction[:] = 0
    slot_count = component_count = component_end = 0
    for k in range(len(state.sizes)):
        if state.sizes[k]:
            direction = state.directions[k]
            component_end = k + 1
            components_per_direction[direction] += 1
            component_count += 1
            if slot_by_direction[direction] < 0:
                active_directions[slot_count] = direction
                slot_by_direction[direction] = slot_count
                slot_count += 1
    return slot_count, component_count, component_end


@kernel
def sample_bin_labels(
    observations: Observations, state: MixtureState, alpha: float, gamma: float, kappa: float, rng: np.random.Generator
) -> None:
    """Draw the label z of every time-frequency bin in turn, creating and deleting components as needed.

    Ĝ and log det Ĝ⁻¹ of each active direction are cached for the current frequency. The leave-one-out likelihood is a
    closed form in xᴴĜx, and the cache needs a rank-one update only when a time-frequency bin changes direction. The
    cost is therefore O(M²) for each time-frequency bin and active direction.

    Args:
        observations: Data and constants of the model.
        state: Labels, components and statistics; updated in place.
        alpha: Concentration α of each frame's mixture weights.
        gamma: Concentration γ of the global mixture weights.
        kappa: Concentration κ of the direction prior.
        rng: Random number generator.
    """
    spectra, steering_vectors, loading, log_gamma_ratios = observations
    labels, directions, weights, sizes, counts_by_frame, counts_by_frequency, scatter = state
    bin_count, frame_count, microphone_count = spectra.shape
    packed_size = microphone_count * microphone_count
    max_components = len(sizes)
    direction_count = steering_vectors.shape[1]

    active_directions = np.empty(max_components, np.int64)
    slot_by_direction = np.empty(direction_count, np.int64)
    components_per_direction = np.empty(direction_count, np.int64)
    observation = np.empty(microphone_count, np.complex128)
    outer_product = np.empty(packed_size)
    work_vector = np.empty(microphone_count, np.complex128)
    work_matrix = np.empty(packed_size)
    likelihoods = np.empty(max_components)  # by slot: first logarithms, then ratios to the maximum
    probabilities = np.empty(max_components + 1)  # by component, not normalized
    log_prior_constant = log_gamma_ratios[0] - (microphone_count - 1) * math.log(loading) - math.log1p(loading)
    slot_count, component_count, component_end = _index_active_directions(
        state, active_directions, slot_by_direction, components_per_direction
    )

    for f in range(bin_count):
        scales, log_determinants, counts_by_slot = _compute_wishart_posteriors(
            observations, state, f, active_directions, slot_count
        )
        for t in range(frame_count):
            old_label = np.int64(labels[f, t])
            if old_label == SILENT_LABEL:
                continue
            for m in range(microphone_count):
                observation[m] = spectra[f, t, m]
            fill_outer_product(observation, outer_product)
            old_slot = slot_by_direction[directions[old_label]]
            counts_by_frame[t, old_label] -= 1
            sizes[old_label] -= 1

            # Propose the direction of a new component. If the old component is now empty, its direction is reused.
            was_singleton = sizes[old_label] == 0
            if was_singleton:
                proposed_direction = directions[old_label]
                weights[max_components] += weights[old_label]
                weights[old_label] = 0
            else:
                proposed_direction = _sample_prior_direction(
                    active_directions, slot_count, components_per_direction, component_count, kappa, rng.random()
                )

            # Evaluate the predictive log likelihood of each active direction and of the proposed one.
            max_log_likelihood = -np.inf
            for slot in range(slot_count):
                quadratic_form = 0.0
                for entry in range(packed_size):
                    quadratic_form += scales[slot, entry] * outer_product[entry]
                n = counts_by_slot[slot]
                if slot == old_slot:  # its Ĝ still includes this observation
                    log_ratio = math.log(max(1 - quadratic_form, 1e-300))
                    log_likelihood = log_gamma_ratios[n - 1] + (microphone_count + n - 1) * log_ratio
                else:
                    log_likelihood = log_gamma_ratios[n] - (microphone_count + n + 1) * math.log(1 + quadratic_form)
                likelihoods[slot] = log_likelihood - log_determinants[slot]
                max_log_likelihood = max(max_log_likelihood, likelihoods[slot])
            if slot_by_direction[proposed_direction] >= 0:
                proposed_log_likelihood = likelihoods[slot_by_direction[proposed_direction]]
            else:  # an inactive direction has the prior scale (qqᴴ + εI)⁻¹, which has a closed form
                projection = 0j
                for m in range(microphone_count):
                    projection += steering_vectors[f, proposed_direction, m].conjugate() * observation[m]
                squared_norm = 0.0
                for m in range(microphone_count):
                    squared_norm += outer_product[m * microphone_count + m]
                quadratic_form = (squared_norm - (projection.real**2 + projection.imag**2) / (1 + loading)) / loading
                proposed_log_likelihood = log_prior_constant - (microphone_count + 1) * math.log(1 + quadratic_form)
                max_log_likelihood = max(max_log_likelihood, proposed_log_likelihood)

            # Draw the label. The index `component_end` stands for a new component.
            for slot in range(slot_count):
                log_ratio = likelihoods[slot] - max_log_likelihood
                is_significant = log_ratio > _MIN_LOG_LIKELIHOOD_RATIO or slot == old_slot
                likelihoods[slot] = math.exp(log_ratio) if is_significant else 0.0
            for k in range(component_end):
                prior = alpha * weights[k] + counts_by_frame[t, k]
                probabilities[k] = prior * likelihoods[slot_by_direction[directions[k]]] if sizes[k] else 0.0
            if was_singleton or component_count < max_components:
                proposed_likelihood = math.exp(proposed_log_likelihood - max_log_likelihood)
                probabilities[component_end] = alpha * weights[max_components] * proposed_likelihood
            else:
                probabilities[component_end] = 0.0
            new_label = _sample_categorical(probabilities, component_end + 1, rng.random())

            is_new_component = new_label == component_end
            if is_new_component:
                new_label = int(old_label if was_singleton else np.argmin(sizes))
                directions[new_label] = proposed_direction
                stick_fraction = -math.expm1(-rng.standard_exponential() / gamma)  # a draw from Beta(1, γ)
                weights[new_label] = weights[max_components] * stick_fraction
                weights[max_components] -= weights[new_label]
            counts_by_frame[t, new_label] += 1
            sizes[new_label] += 1
            if new_label == old_label:
                continue

            # Move the observation to the new component's statistics, and update the cache.
            labels[f, t] = new_label
            counts_by_frequency[old_label, f] -= 1
            counts_by_frequency[new_label, f] += 1
            for entry in range(packed_size):
                scatter[old_label, f, entry] -= outer_product[entry]
                scatter[new_label, f, entry] += outer_product[entry]
            if is_new_component or was_singleton:
                if was_singleton:
                    scatter[old_label] = 0  # discard the accumulated rounding error
                slot_count, component_count, component_end = _index_active_directions(
                    state, active_directions, slot_by_direction, components_per_direction
                )
                scales, log_determinants, counts_by_slot = _compute_wishart_posteriors(
                    observations, state, f, active_directions, slot_count
                )
            elif directions[new_label] != directions[old_label]:
                new_slot = slot_by_direction[directions[new_label]]
                log_determinants[old_slot] += update_inverse_rank_one(
                    scales[old_slot], observation, -1.0, work_vector, work_matrix
                )
                log_determinants[new_slot] += update_inverse_rank_one(
                    scales[new_slot], observation, 1.0, work_vector, work_matrix
                )
                counts_by_slot[old_slot] -= 1
                counts_by_slot[new_slot] += 1
