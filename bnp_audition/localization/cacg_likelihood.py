"""The likelihood ratio of a plane wave against diffuse sound, for one whitened time-frequency bin.

With the bin's unknown power integrated out, as in Otsuka's chapter 3, the normalized observation follows a complex
angular central Gaussian (cACG) distribution (Kent, 1997). Its ratio to the uniform distribution is

    (1 − c) · (1 − c·s)^−r,

where the similarity s is the squared cosine between the whitened observation and steering vector, c is the fraction of
the source's power that is in its direct path, and r is the effective rank of the bin.
"""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.manifold_steering import AZIMUTH_DERIVATIVE, ELEVATION_DERIVATIVE, STEERING_VECTOR, Manifold
from bnp_audition.arrays.propagation import FREE_FIELD
from bnp_audition.dsp.jit import helper
from bnp_audition.dsp.whitening import IMAG, REAL
from bnp_audition.localization.onset_detection import Onsets
from bnp_audition.utils.array_types import Array

# The rows that `compute_direction_terms` writes. Each gradient is that of the log-likelihood ratio, and each
# information is its Gauss-Newton curvature, so gradient / information is a Gauss-Newton step.
LIKELIHOOD_RATIO = 0
CONCENTRATION_GRADIENT = 1  # with respect to the logarithm of the concentration
AZIMUTH_GRADIENT = 2
AZIMUTH_INFORMATION = 3
ELEVATION_GRADIENT = 4  # with respect to the elevation coordinate
ELEVATION_INFORMATION = 5
TERM_COUNT = 6

_MAX_POWER_RATIO = 5.0  # a larger onset power ratio does not raise the direct-path fraction further
_STEERING_ERROR = 0.03  # the loss of similarity that is expected from errors in the steering vector


@helper
def compute_direct_path_fraction(power_ratio: float, rank: int, concentration: float) -> float:
    """Return c, the direct-path fraction of an onset. A larger power ratio implies less reverberation.

    Args:
        power_ratio: The onset's power over the smoothed power of the previous frames.
        rank: The effective rank of the onset's bin.
        concentration: A positive scale of the direct-to-diffuse ratio, which the tracker estimates.
    """
    direct_to_diffuse = concentration * (min(power_ratio, _MAX_POWER_RATIO) - 1) * rank / 2
    return direct_to_diffuse / (1 + direct_to_diffuse)


@helper
def compute_grid_ratios(
    manifold: Manifold, onsets: Onsets, direct_fractions: Array, ratios: Array, model_index: int = FREE_FIELD
) -> None:
    """Compute the likelihood ratio of every onset at every grid point.

    Args:
        manifold: The array manifold.
        onsets: The onsets.
        direct_fractions: `(onsets,)` direct-path fractions.
        ratios: `(onsets, grid points)` float32 output.
        model_index: The propagation model.
    """
    steering = manifold.grid_steering[model_index]
    _, microphone_count, _, point_count = steering.shape
    one = np.float32(1)
    inner_real, inner_imag = np.empty(point_count, np.float32), np.empty(point_count, np.float32)
    inverse_residuals = np.empty(point_count, np.float32)
    for n in range(len(direct_fractions)):
        f = onsets.bins[n]
        direct_fraction = np.float32(direct_fractions[n])
        for d in range(point_count):
            inner_real[d] = inner_imag[d] = 0
        for j in range(0, microphone_count, 2):  # two microphones per pass halve the loads and stores of the sums
            k = min(j + 1, microphone_count - 1)
            first = onsets.vectors[n, j]
            second = onsets.vectors[n, k] if k > j else np.complex64(0)
            first_steering, second_steering = steering[f, j], steering[f, k]
            for d in range(point_count):
                first_real, first_imag = first_steering[REAL, d], first_steering[IMAG, d]
                second_real, second_imag = second_steering[REAL, d], second_steering[IMAG, d]
                real = first_real * first.real + first_imag * first.imag
                imag = first_real * first.imag - first_imag * first.real
                inner_real[d] += real + second_real * second.real + second_imag * second.imag
                inner_imag[d] += imag + second_real * second.imag - second_imag * second.real
        for d in range(point_count):
            similarity = inner_real[d] * inner_real[d] + inner_imag[d] * inner_imag[d]
            inverse_residuals[d] = one / (one - direct_fraction * similarity)
            ratios[n, d] = one - direct_fraction
        rank = manifold.effective_ranks[f]
        for _ in range(rank // 2):  # repeated multiplication vectorizes, unlike a power
            for d in range(point_count):
                ratios[n, d] *= inverse_residuals[d] * inverse_residuals[d]
        if rank % 2:
            for d in range(point_count):
                ratios[n, d] *= inverse_residuals[d]


@helper
def compute_frame_ratios(manifold: Manifold, frame: Array, steering_vector: Array, ratios: Array) -> None:
    """Compute the likelihood ratio of one direction in every bin of a frame, as if each bin were a strong onset.

    Args:
        manifold: The array manifold.
        frame: `(2, microphones, bins)` whitened split-complex spectrum.
        steering_vector: The whitened steering vector, with the shape of `frame`.
        ratios: `(bins,)` float32 output.
    """
    _, microphone_count, bin_count = frame.shape
    sums = np.zeros((4, bin_count), np.float32)
    inner_real, inner_imag, steering_power, frame_power = sums[0], sums[1], sums[2], sums[3]
    for m in range(microphone_count):
        for f in range(bin_count):
            steering_real, steering_imag = steering_vector[REAL, m, f], steering_vector[IMAG, m, f]
            real, imag = frame[REAL, m, f], frame[IMAG, m, f]
            inner_real[f] += steering_real * real + steering_imag * imag
            inner_imag[f] += steering_real * imag - steering_imag * real
            steering_power[f] += steering_real * steering_real + steering_imag * steering_imag
            frame_power[f] += real * real + imag * imag
    inverse_residuals = np.empty(bin_count, np.float32)
    for f in range(bin_count):
        inner_power = np.float64(inner_real[f]) ** 2 + np.float64(inner_imag[f]) ** 2
        similarity = inner_power / (np.float64(steering_power[f]) * frame_power[f] + 1e-60)
        direct_fraction = compute_direct_path_fraction(_MAX_POWER_RATIO, manifold.effective_ranks[f], 1.0)
        inverse_residuals[f] = 1 / (1 - direct_fraction * min(similarity, 1.0))
        ratios[f] = 1 - direct_fraction
    for exponent in range(microphone_count):
        for f in range(bin_count):
            ratios[f] *= inverse_residuals[f] if exponent < manifold.effective_ranks[f] else np.float32(1)


@helper
def compute_direction_terms(
    manifold: Manifold, onsets: Onsets, direct_fractions: Array, steering: Array, azimuth_variance: float, terms: Array
) -> None:
    """Compute the likelihood ratio of every onset at one direction, and the derivatives of its logarithm.

    Args:
        manifold: The array manifold.
        onsets: The onsets.
        direct_fractions: `(onsets,)` direct-path fractions.
        steering: The output of `compute_steering` for the direction.
        azimuth_variance: In square radians. A large variance reduces the weight of high frequencies, whose phase
            could otherwise lock onto the wrong cycle.
        terms: `(TERM_COUNT, onsets)` output, with the rows that are defined in this module.
    """
    vectors = onsets.vectors
    for n in range(len(direct_fractions)):
        f = onsets.bins[n]
        rank = manifold.effective_ranks[f]
        direct_fraction = direct_fractions[n]
        # With the steering vector a, one of its derivatives d and the onset z, these are the products aᴴa, aᴴz, and
        # dᴴd, dᴴz, dᴴa for each angle. One loop over the microphones computes them all.
        steering_power = 1e-30
        azimuth_power = elevation_power = 0.0
        inner_product = azimuth_onset = azimuth_steering = elevation_onset = elevation_steering = 0j
        for m in range(vectors.shape[1]):
            onset = vectors[n, m]
            entry = complex(steering[STEERING_VECTOR, REAL, m, f], steering[STEERING_VECTOR, IMAG, m, f])
            azimuth_conjugate = complex(
                steering[AZIMUTH_DERIVATIVE, REAL, m, f], -steering[AZIMUTH_DERIVATIVE, IMAG, m, f]
            )
            elevation_conjugate = complex(
                steering[ELEVATION_DERIVATIVE, REAL, m, f], -steering[ELEVATION_DERIVATIVE, IMAG, m, f]
            )
            steering_power += _square_magnitude(entry)
            inner_product += entry.conjugate() * onset
            azimuth_power += _square_magnitude(azimuth_conjugate)
            azimuth_onset += azimuth_conjugate * onset
            azimuth_steering += azimuth_conjugate * entry
            elevation_power += _square_magnitude(elevation_conjugate)
            elevation_onset += elevation_conjugate * onset
            elevation_steering += elevation_conjugate * entry
        similarity = min(_square_magnitude(inner_product) / steering_power, 1.0)
        residual = 1 - direct_fraction * similarity
        terms[LIKELIHOOD_RATIO, n] = (1 - direct_fraction) / residual**rank
        terms[CONCENTRATION_GRADIENT, n] = direct_fraction * (rank * similarity * (1 - direct_fraction) / residual - 1)

        azimuth_slope, azimuth_curvature = _differentiate_similarity(
            steering_power, inner_product, azimuth_power, azimuth_onset, azimuth_steering
        )
        elevation_slope, elevation_curvature = _differentiate_similarity(
            steering_power, inner_product, elevation_power, elevation_onset, elevation_steering
        )
        scale = 2 * rank * direct_fraction / (residual + _STEERING_ERROR + azimuth_curvature * azimuth_variance)
        terms[AZIMUTH_GRADIENT, n] = scale * azimuth_slope
        terms[AZIMUTH_INFORMATION, n] = scale * similarity * azimuth_curvature
        terms[ELEVATION_GRADIENT, n] = scale * elevation_slope
        terms[ELEVATION_INFORMATION, n] = scale * similarity * elevation_curvature


@helper
def _differentiate_similarity(
    steering_power: float,
    inner_product: complex,
    derivative_power: float,
    derivative_onset: complex,
    derivative_steering: complex,
) -> tuple[float, float]:
    """Return half the slope and half the curvature of the similarity along one angle, from aᴴa, aᴴz, dᴴd, dᴴz and dᴴa.

    The curvature is that at a similarity of 1, with its sign reversed. Both depend only on the part of the derivative
    d that is orthogonal to the steering vector a.
    """
    orthogonal_power = derivative_power - _square_magnitude(derivative_steering) / steering_power
    orthogonal_onset = derivative_onset - derivative_steering * inner_product * (1 / steering_power)
    slope = (inner_product.conjugate() * orthogonal_onset).real / steering_power
    return slope, max(orthogonal_power, 0.0) / steering_power


@helper
def _square_magnitude(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag
