"""Free-field simulation of plane waves and diffuse noise at any array."""

from __future__ import annotations

import numpy as np
import scipy
import soxr
from numpy.typing import ArrayLike

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.steering import compute_diffuse_coherence
from bnp_audition.dsp.stft import Framing, StreamingIstft, compute_stft
from bnp_audition.simulation.signals import normalize_power
from bnp_audition.utils.angles import make_unit_vectors
from bnp_audition.utils.array_types import Array, Audio

_OVERSAMPLING_FACTOR = 16  # of the delay line, which interpolates linearly between the oversampled values
_PADDING_LENGTH = 2  # oversampled zeros at each end of the delay line, which it outputs outside the signal
_PINK_CORNER_HZ = 100  # the spectrum of pink noise is flat below this frequency


def make_circular_array(microphone_count: int, radius_m: float) -> MicrophoneArray:
    """Return a horizontal uniform circular array of `microphone_count` microphones with the radius `radius_m`.

    Microphone 0 is on the x axis, and the indices increase counterclockwise.
    """
    return MicrophoneArray(radius_m * make_unit_vectors(360 * np.arange(microphone_count) / microphone_count))


def make_stereo_array(spacing_m: float) -> MicrophoneArray:
    """Return two microphones on the y axis that are `spacing_m` apart. Microphone 0 is on the left."""
    return MicrophoneArray(np.array([[0, spacing_m / 2, 0], [0, -spacing_m / 2, 0]]))


class DelayLine:
    """A time-varying fractional delay of `signal`, which has shape (samples,) and the sample rate `rate` in Hz."""

    def __init__(self, signal: Array, rate: int) -> None:
        self._rate = rate
        self._sample_indices = np.arange(len(signal))
        self._oversampled = np.pad(soxr.resample(signal, 1, _OVERSAMPLING_FACTOR), _PADDING_LENGTH)

    def interpolate_to_samples(self, values: Array) -> Array:
        """Interpolate `values` of shape (points,), uniformly spaced over the signal's duration, to (samples,)."""
        return np.interp(self._sample_indices, np.linspace(0, len(self._sample_indices), len(values)), values)

    def apply_delay(self, delays_s: Array) -> Array:
        """Return the signal delayed by `delays_s`, of shape (points,) and uniformly spaced over its duration."""
        delays = self.interpolate_to_samples(delays_s) * self._rate
        positions = (self._sample_indices - delays) * _OVERSAMPLING_FACTOR + _PADDING_LENGTH
        positions = positions.clip(0, len(self._oversampled) - 2)
        indices = positions.astype(int)
        before, after = self._oversampled[indices], self._oversampled[indices + 1]
        return before + (positions - indices) * (after - before)


def simulate_plane_wave(
    signal: Array, array: MicrophoneArray, rate: int, azimuth_deg: ArrayLike, elevation_deg: ArrayLike = 0.0
) -> Audio:
    """Return the microphone signals, of shape (samples, microphones), for a far-field source.

    Args:
        signal: The source signal at the array's centroid, of shape (samples,).
        array: The array.
        rate: The sample rate, in Hz.
        azimuth_deg: A scalar, or a trajectory of shape (points,) that is uniformly spaced over the signal's duration.
        elevation_deg: A scalar or a trajectory, like `azimuth_deg`.
    """
    centered_positions = array.positions - array.positions.mean(axis=0)
    directions = make_unit_vectors(azimuth_deg, elevation_deg).reshape(-1, 3)
    delays_s = -centered_positions @ directions.T / array.speed_of_sound
    if len(directions) > 1:
        delay_line = DelayLine(signal, rate)
        return np.column_stack([delay_line.apply_delay(microphone_delays_s) for microphone_delays_s in delays_s])
    fft_length = scipy.fft.next_fast_len(len(signal) + rate // 10, real=True)  # padded against circular wraparound
    phase_shifts = np.exp(-2j * np.pi * delays_s * scipy.fft.rfftfreq(fft_length, 1 / rate))
    return scipy.fft.irfft(scipy.fft.rfft(signal, fft_length) * phase_shifts, fft_length).T[: len(signal)]


def simulate_diffuse_noise(
    array: MicrophoneArray, duration_s: float, rate: int, rng: np.random.Generator, *, pink: bool = False
) -> Audio:
    """Return spherically isotropic noise of unit power, of shape (samples, microphones).

    This generalizes Ding's appendix A to any number of microphones. The mixing matrix is the symmetric square root
    of the coherence, which does not depend on the eigenvectors' signs; a solver may flip those between bins.

    Args:
        array: The array.
        duration_s: The duration, in seconds.
        rate: The sample rate, in Hz.
        rng: The random number generator.
        pink: Whether the spectrum is pink instead of white.
    """
    framing = Framing.from_seconds(rate, 0.064, 0.016)
    sample_count = round(duration_s * rate)
    eigenvalues, eigenvectors = np.linalg.eigh(compute_diffuse_coherence(array, framing.frequencies))
    mixing_matrices = (eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None]) @ eigenvectors.transpose(0, 2, 1)
    if pink:
        mixing_matrices /= np.sqrt(np.maximum(framing.frequencies, _PINK_CORNER_HZ))[:, None, None]
    white_spectra = compute_stft(rng.standard_normal((sample_count, len(array))), framing).transpose(1, 0, 2)
    noise = StreamingIstft(framing, len(array)).process((white_spectra @ mixing_matrices).transpose(1, 0, 2))
    return normalize_power(noise[framing.overlap_length :][:sample_count])
