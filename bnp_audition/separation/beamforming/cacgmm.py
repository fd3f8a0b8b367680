"""A complex angular central Gaussian mixture model (cACGMM; Ito, Araki and Nakatani, 2016), fitted by MAP-EM.

Component k gives a whitened observation x the density p(x | B_k) ∝ 1 / (det B_k (xᴴB_k⁻¹x)^M), with one shape matrix
B_k for each bin. Each frame has its own mixture weights α_k, which all its bins share.

    E-step:  γ_k ∝ α_k p(x | B_k), the responsibility, which serves as the time-frequency mask
    M-step:  B_k ∝ prior_k + Σ_t γ_k M xxᴴ / (xᴴB_k⁻¹x), and α_k ∝ the mean of γ_k over bins, plus a constant

The priors are those of Otsuka's chapter 3: Dirichlet on the weights, and Wishart on B_k⁻¹ around a steering vector.
Here a track gives each source's steering vector, so a component is the same source in all bins. `source_prior` allows
for the errors in that vector.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bnp_audition.arrays.noise_profile import NoiseProfile
from bnp_audition.datatypes import Direction
from bnp_audition.dsp.hermitian import apply_sweep_operator, fill_outer_products, pack_hermitian
from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.separation.beamforming.regularization import EPSILON, fill_traces, regularize_matrices
from bnp_audition.separation.beamforming.source_prior import (
    learn_source_prior,
    make_plane_wave_prior,
    make_source_prior,
)
from bnp_audition.separation.beamforming.whitened_band import WhitenedBand
from bnp_audition.separation.noise_directions import find_ambiguous_pairs
from bnp_audition.utils.angles import compute_angle_between_deg
from bnp_audition.utils.array_types import Array

# The indices of the first axis of the statistics, whose shape is (2, components, M², bins).
SCATTER = 0  # Σ_t γ M xxᴴ / (xᴴB⁻¹x), for the M-step
COVARIANCE = 1  # Σ_t γ xxᴴ, for the beamformer

_SHAPE_LOADING = 1e-4  # the diagonal loading of a shape matrix whose trace is M
# The loading of the diffuse component. It cannot become as directional as a source, and so cannot take one over.
_DIFFUSE_SHAPE_LOADING = 1.0
_DISABLED_DETERMINANT_ROOT = 1e6  # gives a component the minimum likelihood in every bin
_FORGETTING_ANGLE_DEG = 20.0  # a source's statistics decay by 1/e as it moves this far
_WEIGHT_HIGH_HZ = 6000.0  # the mixture weights are estimated from the bins below this frequency
_WEIGHT_ITERATION_COUNT = 3  # EM iterations on each frame's mixture weights
_WEIGHT_OFFSET = 0.01  # the Dirichlet prior's pseudo-count for each component, as a fraction of the bin count
_MIN_ACTIVE_WEIGHT = 1.5 * _WEIGHT_OFFSET  # a component with a lower weight is inactive, and accumulates nothing
_MIN_RELATIVE_LIKELIHOOD = np.float32(1e-9)  # the floor of a likelihood, relative to the best component's


class SourcePrior(NamedTuple):
    """The prior of one source's component."""

    direction: Array
    """The unit vector (3,) toward the source."""
    scatter: Array
    """The packed pseudo-observations, of shape (M², bins), that the M-step adds to the source's scatter."""


class CacgParameters(NamedTuple):
    """The components' shape matrices B, in the form that the E-step uses."""

    precisions: Array
    """The packed B⁻¹, of shape (components, M², bins)."""
    determinant_roots: Array
    """The M-th root of det B, of shape (components, bins)."""


class Cacgmm:
    """The priors and the EM steps of the mixture for one array. The caller keeps the statistics and the parameters.

    The first `background_count` components are not sources. They model diffuse sound and the robot's own noise.

    Args:
        band: The modeled band and its whitening.
        prior_weight: The weight of each component's prior, as a number of frames. A larger one relies more on the
            steering vector and less on the observations.
        frame_stride: Only one frame in this many is added to the statistics, counting back from the last. Frames
            overlap, so this saves time and loses little.
        noise_directions: The directions of known noise sources. Each gets a background component, which is disabled
            while a source has nearly the same steering vector.
        noise: The measured covariance of the robot's noise. It gets a background component.
    """

    def __init__(
        self,
        band: WhitenedBand,
        *,
        prior_weight: float,
        frame_stride: int = 1,
        noise_directions: Sequence[Direction] = (),
        noise: NoiseProfile | None = None,
    ) -> None:
        self._band = band
        self._prior_weight = prior_weight
        self._frame_stride = frame_stride
        self._microphone_count = len(band.array)
        self._bin_count = len(band.frequencies)
        self._weight_bin_count = int(np.searchsorted(band.frequencies, _WEIGHT_HIGH_HZ))
        self._noise = noise
        if not band.array.mirror_ambiguous:
            nadir = Direction(0, -90)  # the wheels and, for a planar array, anything overhead
            noise_directions = [nadir, *(direction for direction in noise_directions if direction != nadir)]
        self._noise_vectors = np.reshape([direction.vector for direction in noise_directions], (-1, 3))
        identity = np.eye(self._microphone_count, dtype=np.float32).reshape(-1, 1)
        self._background_priors = [
            np.repeat(prior_weight * identity, self._bin_count, axis=1),  # a whitened diffuse field
            *(prior_weight * make_plane_wave_prior(band, vector) for vector in self._noise_vectors),
            *([] if noise is None else [self._make_noise_prior(noise)]),
        ]
        self.background_count = len(self._background_priors)

    def set_channel_gains(self, gains: Array) -> None:
        """Equalize the band's observations, and the prior of the measured noise, by `gains` (M,)."""
        self._band.set_channel_gains(gains)
        if self._noise is not None:
            self._background_priors[-1] = self._make_noise_prior(self._noise)

    def make_prior(self, direction: Array) -> SourcePrior:
        """Return the prior of a source at the unit vector `direction` (3,), before any observation."""
        return SourcePrior(direction, self._prior_weight * make_source_prior(self._band, direction))

    def learn_prior(self, initial_prior: SourcePrior, scatter: Array) -> SourcePrior:
        """Return `initial_prior`, a result of `make_prior`, corrected by the source's `scatter` (M², bins)."""
        learned = learn_source_prior(self._band, initial_prior.direction, initial_prior.scatter + scatter)
        return SourcePrior(initial_prior.direction, self._prior_weight * learned)

    def remove_source_from_background(self, statistics: Array, prior: SourcePrior) -> None:
        """Scale down the background's `statistics`, in place, in the bins where they describe a new source.

        Until a source has a component, the background learns it. It would then keep that source's bins, and the
        beamformer would null its own target. The factor is the background's responsibility for its own scatter,
        between its prior and the source's `prior`.
        """
        precisions, determinant_roots = self.estimate_parameters(
            self.make_statistics(self.background_count + 1), [prior]
        )
        for k in range(self.background_count):
            background_form, source_form = (
                np.einsum("ef,ef->f", precisions[index], statistics[SCATTER, k]).clip(0) * determinant_roots[index]
                + EPSILON
                for index in (k, -1)
            )
            likelihood_ratio = (background_form / source_form).clip(max=10) ** self._microphone_count
            statistics[:, k] /= 1 + likelihood_ratio

    def make_statistics(self, component_count: int) -> Array:
        """Return the statistics of no observations: zeros of shape (2, component_count, M², bins)."""
        return np.zeros((2, component_count, self._microphone_count**2, self._bin_count), np.float32)

    def estimate_parameters(self, statistics: Array, source_priors: Sequence[SourcePrior]) -> CacgParameters:
        """Run the M-step on `statistics`, given one element of `source_priors` for each source."""
        priors = [*self._background_priors, *(prior.scatter for prior in source_priors)]
        precisions = np.empty(statistics.shape[1:], np.float32)
        determinant_roots = np.empty((len(priors), self._bin_count), np.float32)
        for k, prior in enumerate(priors):
            loading = _SHAPE_LOADING if k else _DIFFUSE_SHAPE_LOADING
            _run_m_step(statistics[SCATTER, k], prior, loading, precisions[k], determinant_roots[k])
        if source_priors and len(self._noise_vectors):
            source_vectors = np.array([prior.direction for prior in source_priors])
            is_ambiguous = find_ambiguous_pairs(self._band.array, self._noise_vectors, source_vectors).any(axis=1)
            determinant_roots[1 : 1 + len(is_ambiguous)][is_ambiguous] = _DISABLED_DETERMINANT_ROOT
        return CacgParameters(precisions, determinant_roots)

    def estimate_masks(
        self,
        observations: Array,
        parameters: CacgParameters,
        statistics: Array,
        *,
        accumulate_scatter: bool | Array = True,
        accumulate_covariance: bool | Array = True,
    ) -> Array:
        """Run the E-step, and add the observations to `statistics` in place.

        Args:
            observations: Whitened observations of shape (frames, 2, M, bins).
            parameters: The result of `estimate_parameters`.
            statistics: The sums to add to, of shape (2, components, M², bins).
            accumulate_scatter: Whether to add to `statistics[SCATTER]`: one flag, or one for each component.
            accumulate_covariance: The same for `statistics[COVARIANCE]`.

        Returns:
            The masks, of shape (frames, components, bins). They sum to 1 over the components.
        """
        component_count = statistics.shape[1]
        accumulate = np.empty((2, component_count), bool)
        accumulate[SCATTER] = accumulate_scatter
        accumulate[COVARIANCE] = accumulate_covariance
        masks = np.empty((len(observations), component_count, self._bin_count), np.float32)
        _run_e_step(
            observations, *parameters, self._weight_bin_count, self._frame_stride, accumulate, statistics, masks
        )
        return masks

    def _make_noise_prior(self, noise: NoiseProfile) -> Array:
        covariance = pack_hermitian(noise.get_covariances(self._band.frequencies)).T.astype(np.float32, order="C")
        whitened = self._band.whiten_measured_covariance(covariance)
        return self._prior_weight * whitened / (whitened[:: self._microphone_count + 1].mean(axis=0) + EPSILON)


def compute_forgetting_factor(previous_direction: Array, current_direction: Array) -> Array:
    """Return exp(-angle_deg / _FORGETTING_ANGLE_DEG), the decay of a component's statistics when its source moves.

    Both arguments are unit vectors of shape (..., 3). The result has shape (...).
    """
    return np.exp(-compute_angle_between_deg(previous_direction, current_direction) / _FORGETTING_ANGLE_DEG)


@kernel
def _run_m_step(scatter: Array, prior: Array, loading: float, precision: Array, determinant_root: Array) -> None:
    """Fill one component's `precision` (M², bins) and `determinant_root` (bins,) from its `scatter` and `prior`.

    The density does not depend on the scale of B, so B is normalized to a trace of M before `loading` I is added.
    """
    entry_count, bin_count = precision.shape
    traces = np.empty(bin_count, np.float32)
    for entry in range(entry_count):
        for f in range(bin_count):
            precision[entry, f] = scatter[entry, f] + prior[entry, f]
    fill_traces(precision, traces)
    regularize_matrices(precision, traces, loading, determinant_root)  # the output serves as work space
    determinants = apply_sweep_operator(precision, True)
    exponent = np.float32(1 / math.sqrt(entry_count))
    for f in range(bin_count):
        determinant_root[f] = np.exp(np.float32(math.log(determinants[f])) * exponent)


@helper
def _fill_responsibilities(likelihoods: Array, weights: Array, masks: Array, scratch: Array) -> None:
    """Fill one frame's `masks` (components, bins) with `weights` times `likelihoods`, normalized over components."""
    component_count, bin_count = masks.shape
    for f in range(bin_count):
        scratch[f] = EPSILON
    for k in range(component_count):
        for f in range(bin_count):
            masks[k, f] = weights[k] * likelihoods[k, f]
            scratch[f] += masks[k, f]
    for k in range(component_count):
        for f in range(bin_count):
            masks[k, f] /= scratch[f]


@kernel
def _run_e_step(
    observations: Array,
    precisions: Array,
    determinant_roots: Array,
    weight_bin_count: int,
    frame_stride: int,
    accumulate: Array,
    statistics: Array,
    masks: Array,
) -> None:
    """Fill `masks`, and add to the `statistics` that `accumulate` (2, components) selects; see `estimate_masks`.

    Each frame's mixture weights are estimated from its first `weight_bin_count` bins.
    """
    frame_count, _, microphone_count, bin_count = observations.shape
    component_count = len(precisions)
    entry_count = microphone_count * microphone_count
    outer_products = np.empty((entry_count, bin_count), np.float32)
    powers = np.empty(bin_count, np.float32)
    scratch = np.empty(bin_count, np.float32)
    min_scaled_forms = np.empty(bin_count, np.float32)
    quadratic_forms = np.empty((component_count, bin_count), np.float32)
    likelihoods = np.empty((component_count, bin_count), np.float32)
    weights = np.empty(component_count, np.float32)
    for t in range(frame_count):
        # The quadratic forms xᴴB⁻¹x. The density is (form * determinant_root)^-M, so the smallest product is the best.
        fill_outer_products(observations[t], outer_products)
        fill_traces(outer_products, powers)
        for f in range(bin_count):
            min_scaled_forms[f] = np.float32(1e37)
        for k in range(component_count):
            form = quadratic_forms[k]
            for f in range(bin_count):
                form[f] = 0
            for entry in range(entry_count):
                for f in range(bin_count):
                    form[f] += precisions[k, entry, f] * outer_products[entry, f]
            for f in range(bin_count):  # the trace of B is M, so only rounding can take a form below |x|² / M
                form[f] = max(form[f], powers[f] / np.float32(2 * microphone_count)) + EPSILON
                min_scaled_forms[f] = min(min_scaled_forms[f], form[f] * determinant_roots[k, f])

        # The likelihoods relative to the best component's, which cannot overflow.
        for k in range(component_count):
            for f in range(bin_count):
                scratch[f] = min_scaled_forms[f] / (quadratic_forms[k, f] * determinant_roots[k, f])
                likelihoods[k, f] = 1
            for _ in range(microphone_count):
                for f in range(bin_count):
                    likelihoods[k, f] = max(likelihoods[k, f] * scratch[f], _MIN_RELATIVE_LIKELIHOOD)

        # EM on this frame's mixture weights, starting from uniform ones.
        for k in range(component_count):
            weights[k] = 1
        for _ in range(_WEIGHT_ITERATION_COUNT):
            _fill_responsibilities(likelihoods, weights, masks[t], scratch)
            for k in range(component_count):
                mask_sum = np.float32(0)
                for f in range(weight_bin_count):
                    mask_sum += masks[t, k, f]
                weights[k] = mask_sum / weight_bin_count + _WEIGHT_OFFSET
        _fill_responsibilities(likelihoods, weights, masks[t], scratch)

        # The sufficient statistics.
        if (frame_count - 1 - t) % frame_stride != 0:
            continue
        for k in range(component_count):
            for statistic in range(len(statistics)):
                is_scatter = statistic == SCATTER
                if accumulate[statistic, k] and weights[k] > _MIN_ACTIVE_WEIGHT:
                    for f in range(bin_count):
                        scratch[f] = masks[t, k, f] * (
                            np.float32(microphone_count) / quadratic_forms[k, f] if is_scatter else np.float32(1)
                        )
                    for entry in range(entry_count):
                        for f in range(bin_count):
                            statistics[statistic, k, entry, f] += scratch[f] * outer_products[entry, f]
