"""The minimum variance distortionless response (MVDR) beamformer of Souden, Benesty and Affes (2010).

    w = g Φₙ⁻¹Φₛu / λ,  λ = tr(Φₙ⁻¹Φₛ),  g = λ² / (λ² + μ²)

Φₛ is the target's spatial covariance, Φₙ that of noise and interference, and u selects the reference microphone. The
output wᴴx estimates the target's image at that microphone, and needs no steering vector.

λ is the output SNR. The gain g attenuates the bins in which it is below μ, where the beamformer would pass mostly
noise. It is steeper than the Wiener gain λ / (λ + μ), which also attenuates speech, because the masks leak the target
into Φₙ and so underestimate λ.
"""

from __future__ import annotations

import numpy as np

from bnp_audition.dereverberation.kalman_wpe import KalmanWpe
from bnp_audition.dsp.hermitian import apply_sweep_operator, multiply_matrix_vector
from bnp_audition.dsp.jit import kernel
from bnp_audition.separation.beamforming.regularization import EPSILON, fill_traces, regularize_matrices
from bnp_audition.separation.beamforming.whitened_band import WhitenedBand
from bnp_audition.separation.synthesis import extend_to_full_band
from bnp_audition.utils.array_types import Array

_UNDERDETERMINED_POST_FILTER = 0.4  # the minimum mask exponent with at least as many sources as microphones


class MvdrBeamformer:
    """Computes and applies MVDR weights in the whitened `band`.

    `diagonal_loading` is added to the diagonal of Φₙ, relative to the mean power per microphone of Φₛ + Φₙ.
    `cutoff_snr` is μ.
    """

    def __init__(self, band: WhitenedBand, *, diagonal_loading: float, cutoff_snr: float = 0.0) -> None:
        self._band = band
        self._cutoff_snr = cutoff_snr
        self._diagonal_loading = diagonal_loading
        self._microphone_count = len(band.array)

    def compute_weights(self, covariances: Array, target_index: int) -> Array:
        """Return the weights (2, M, bins) that extract component `target_index` and suppress all others.

        `covariances` holds each component's packed, whitened spatial covariance, of shape (components, M², bins).
        """
        weights = np.empty(self._band.reference_vector.shape, np.float32)
        _fill_weights(
            covariances, target_index, self._band.reference_vector, self._diagonal_loading, self._cutoff_snr, weights
        )
        return weights

    def extract_source(
        self,
        weights: Array,
        observations: Array,
        mask: Array,
        reference_frames: Array,
        *,
        source_count: int,
        post_filter: float,
        dereverberator: KalmanWpe | None = None,
    ) -> Array:
        """Apply the beamformer and the post-filter, and extend the result to all bins.

        Args:
            weights: The result of `compute_weights`.
            observations: Whitened observations of shape (frames, 2, M, bins).
            mask: The source's mask, of shape (frames, bins).
            reference_frames: The reference microphone's complex spectra, of shape (frames, all bins).
            source_count: The number of concurrent sources. M microphones null at most M - 1 of them, so the mask's
                exponent has a minimum that rises as `source_count` approaches M.
            post_filter: The exponent of the mask that multiplies the beamformer's output, from 0 to 1.
            dereverberator: The source's own dereverberator, which runs between the beamformer and the post-filter.

        Returns:
            The source's complex spectra, of shape (frames, all bins).
        """
        min_exponent = _UNDERDETERMINED_POST_FILTER * min(source_count / self._microphone_count, 1.0) ** 2
        gain = mask ** np.float32(max(post_filter, min_exponent))
        band_frames = _apply_weights(weights, observations)
        if dereverberator is not None:
            dereverberator.filter_frames(band_frames)
        return extend_to_full_band(band_frames * gain, mask, reference_frames, self._band.bins)


@kernel
def _fill_weights(
    covariances: Array,
    target_index: int,
    reference_vector: Array,
    diagonal_loading: float,
    cutoff_snr: float,
    weights: Array,
) -> None:
    """Fill `weights` (2, M, bins) with w, where u is `reference_vector` (2, M, bins); see `compute_weights`."""
    component_count, entry_count, bin_count = covariances.shape
    target = covariances[target_index]
    noise = np.zeros((entry_count, bin_count), np.float32)
    for k in range(component_count):
        if k != target_index:
            for entry in range(entry_count):
                for f in range(bin_count):
                    noise[entry, f] += covariances[k, entry, f]

    # Regularize Φₙ and invert it in place. The weights do not depend on its scale.
    total_traces = np.empty(bin_count, np.float32)
    target_traces = np.empty(bin_count, np.float32)
    denominators = np.empty(bin_count, np.float32)
    fill_traces(noise, total_traces)
    fill_traces(target, target_traces)
    for f in range(bin_count):
        total_traces[f] += target_traces[f]
    regularize_matrices(noise, total_traces, diagonal_loading, denominators)  # `denominators` serves as work space
    apply_sweep_operator(noise, True)
    inverse_noise = noise

    target_column = np.empty(weights.shape, np.float32)
    multiply_matrix_vector(target, reference_vector, target_column)
    multiply_matrix_vector(inverse_noise, target_column, weights)

    for f in range(bin_count):
        denominators[f] = EPSILON
    for entry in range(entry_count):
        for f in range(bin_count):
            denominators[f] += inverse_noise[entry, f] * target[entry, f]
    for f in range(bin_count):
        # Only rounding can take the trace below tr(Φₛ) / M². Regularization has scaled it by the mean power.
        scaled_snr = max(denominators[f], target_traces[f] / np.float32(entry_count))
        ratio = np.float32(cutoff_snr / weights.shape[1]) * total_traces[f] / scaled_snr
        denominators[f] = scaled_snr * (np.float32(1) + ratio * ratio)
    for plane in range(2):
        for m in range(weights.shape[1]):
            for f in range(bin_count):
                weights[plane, m, f] /= denominators[f]


@kernel
def _apply_weights(weights: Array, observations: Array) -> Array:
    """Return the complex wᴴx (frames, bins) for `weights` (2, M, bins) and `observations` (frames, 2, M, bins)."""
    frame_count, _, microphone_count, bin_count = observations.shape
    output = np.zeros((frame_count, bin_count), np.complex64)
    for t in range(frame_count):
        for m in range(microphone_count):
            for f in range(bin_count):
                w_real, w_imag = weights[0, m, f], weights[1, m, f]
                x_real, x_imag = observations[t, 0, m, f], observations[t, 1, m, f]
                output[t, f] += complex(w_real * x_real + w_imag * x_imag, w_real * x_imag - w_imag * x_real)
    return output
