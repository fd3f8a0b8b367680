"""The frequency band in which the cACGMM and the beamformer work, spatially whitened for a diffuse field."""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.steering import compute_diffuse_whitening, compute_steering_vectors
from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.dsp.stft import Framing
from bnp_audition.dsp.whitening import split_complex, whiten_frames
from bnp_audition.separation.beamforming.channel_gains import GAIN_BAND_HZ
from bnp_audition.utils.array_types import Array, Spectra


class WhitenedBand:
    """Maps spectra and covariances to coordinates in which the gains are equal and diffuse noise is spatially white.

    Args:
        array: The microphone array. Its first microphone is the reference.
        framing: The STFT framing.
        high_hz: The upper edge of the band. The band starts at the first bin above 0 Hz.

    Attributes:
        array: The microphone array.
        bins: The band's indices among all STFT bins.
        frequencies: The band's frequencies in Hz, of shape (bins,).
        reference_vector: The vector u, of shape (2, M, bins), for which uᴴx is the reference microphone's signal if x
            is a whitened observation. It is the first row of the inverse whitening matrix.
    """

    def __init__(self, array: MicrophoneArray, framing: Framing, high_hz: float) -> None:
        self.array = array
        self.bins = framing.get_band(0, high_hz)
        self.frequencies = framing.frequencies[self.bins]
        whitening = compute_diffuse_whitening(array, self.frequencies)
        # The matrices are real, and are stored as (M, M, bins).
        self._whitening = np.ascontiguousarray(whitening.transpose(1, 2, 0), np.float32)
        self._inverse_whitening = np.ascontiguousarray(np.linalg.inv(whitening).transpose(1, 2, 0), np.float32)
        self._equalizing_whitening = self._whitening
        self.reference_vector = split_complex(self._inverse_whitening[0], 0)
        self._measured_gains = np.ones(len(array), np.float32)
        if array.transfer_functions is not None:
            corrections = array.transfer_functions.get_corrections(framing.frequencies[framing.get_band(*GAIN_BAND_HZ)])
            self._measured_gains = np.exp(np.log(abs(corrections) + 1e-6).mean(axis=(0, 1))).astype(np.float32)

    def set_channel_gains(self, gains: Array) -> None:
        """Divide the channels by `gains` (M,), whose first element is 1, in all later whitening of measurements."""
        self._equalizing_whitening = self._whitening / gains.astype(np.float32)[:, None]

    def whiten_spectra(self, spectra: Spectra) -> Array:
        """Return the equalized, whitened observations (frames, 2, M, bins) of `spectra` (frames, all bins, M)."""
        channel_spectra = np.ascontiguousarray(spectra.transpose(2, 0, 1))
        return whiten_frames(self._equalizing_whitening[None], channel_spectra, self.bins.start).spectra

    def whiten_measured_covariance(self, covariance: Array) -> Array:
        """Return the packed `covariance` (M², bins) of the microphones' signals, equalized and whitened."""
        return _apply_congruence(self._equalizing_whitening, covariance)

    def whiten_covariance(self, covariance: Array) -> Array:
        """Return the packed `covariance` (M², bins) of equalized signals in whitened coordinates."""
        return _apply_congruence(self._whitening, covariance)

    def unwhiten_covariance(self, covariance: Array) -> Array:
        """Return the inverse of `whiten_covariance` for the packed `covariance` (M², bins)."""
        return _apply_congruence(self._inverse_whitening, covariance)

    def compute_steering_vector(self, direction: Array) -> Array:
        """Return the equalized steering vector (2, M, bins) toward the unit vector `direction` (3,), not whitened."""
        steering = compute_steering_vectors(self.array, self.frequencies, direction[None])[:, 0]
        return split_complex((steering / self._measured_gains).T, 0)


@kernel
def _apply_congruence(transforms: Array, packed: Array) -> Array:
    """Return the packed TATᵀ (M², bins) for the real `transforms` T (M, M, bins) and the `packed` A (M², bins).

    A real T preserves symmetry and antisymmetry, so one real product transforms both parts of Re A + Im A.
    """
    dimension, _, bin_count = transforms.shape
    source = packed.copy()
    _mix_triangles(source, dimension)
    for _ in range(2):  # each pass computes (TC)ᵀ
        product = np.zeros_like(source)
        for i in range(dimension):
            for j in range(dimension):
                for k in range(dimension):
                    for f in range(bin_count):
                        product[j * dimension + i, f] += transforms[i, k, f] * source[k * dimension + j, f]
        source = product
    _mix_triangles(source, dimension)
    return source


@helper
def _mix_triangles(matrices: Array, dimension: int) -> None:
    """Convert packed `matrices` (M², bins) to the elements of Re A + Im A in place. This map is its own inverse."""
    sqrt_half = np.float32(0.5**0.5)
    for i in range(dimension):
        for j in range(i + 1, dimension):
            upper, lower = matrices[i * dimension + j], matrices[j * dimension + i]
            for f in range(len(upper)):
                upper[f], lower[f] = sqrt_half * (upper[f] + lower[f]), sqrt_half * (upper[f] - lower[f])
