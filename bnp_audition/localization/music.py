"""The broadband MUSIC (multiple signal classification) spectrum of Schmidt (1986), as in Otsuka, section 7.2."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.steering import AzimuthGrid, compute_steering_vectors
from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.errors import InputError
from bnp_audition.settings import Settings, define_setting
from bnp_audition.utils.array_types import Array, Audio, Spectra

_FRAME_S = 0.032
_HOP_S = 0.01
# The floor of the denominator of equation 7.3. It keeps an exact plane wave in one bin from dominating the sum.
_MIN_NOISE_PROJECTION = 1e-3


@dataclass(frozen=True)
class MusicSettings(Settings):
    """Settings of the MUSIC spectrum."""

    step_s: float = define_setting(0.1, "Interval between spectra, in seconds.", 0.01, 0.1)
    average_s: float = define_setting(0.3, "Averaging time of the spatial covariance, in seconds.", 0.16, 2.0)
    low_hz: float = define_setting(500.0, "Lower edge of the frequency band, in hertz.", 50.0, 8000.0)
    high_hz: float = define_setting(2800.0, "Upper edge of the frequency band, in hertz.", 100.0, 8000.0)
    grid_deg: float = define_setting(5.0, "Spacing of the azimuth grid, in degrees.", 1.0, 30.0)
    max_sources: int = define_setting(
        3, "Maximum number of simultaneous sources; capped at half the microphone count.", 1, 8
    )


def compute_music_spectrum(covariances: Array, steering: Array, source_count: int) -> Array:
    """Compute the broadband MUSIC spectrum (equations 7.2 to 7.5).

    Unlike the thesis, this squares the terms in the denominator of equation 7.3, as standard MUSIC does, and
    normalizes the weights of equation 7.4 to sum to one, so that the result does not depend on the input gain.

    Args:
        covariances: Spatial covariance matrices of shape (bins, microphones, microphones), at any scale.
        steering: Unit-norm steering vectors of shape (bins, directions, microphones).
        source_count: Dimension of the signal subspace.

    Returns:
        The spectrum in dB, of shape (directions,). It is NaN for digital silence.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    bin_weights = np.sqrt(eigenvalues[:, -1].clip(0))
    if not bin_weights.any():
        return np.full(steering.shape[1], np.nan)
    signal_projections = steering @ eigenvectors[:, :, -source_count:].conj()
    noise_projection = 1 - (signal_projections.real**2 + signal_projections.imag**2).sum(axis=2)
    narrowband_spectra = 1 / np.maximum(noise_projection, _MIN_NOISE_PROJECTION)
    return 10 * np.log10(bin_weights @ narrowband_spectra / bin_weights.sum())


class MusicStream:
    """Computes MUSIC spectra at a fixed interval from a stream of audio.

    Args:
        array: The microphone array.
        rate: Sample rate in hertz.
        settings: The interval, averaging time, frequency band, grid spacing and source count.

    Attributes:
        grid: The azimuths at which the spectra are evaluated.
        max_sources: `settings.max_sources`, capped at half the microphone count.
        interval_samples: Number of samples between spectra.
    """

    def __init__(self, array: MicrophoneArray, rate: int, settings: MusicSettings = MusicSettings()) -> None:
        framing = Framing.from_seconds(rate, _FRAME_S, _HOP_S)
        self.grid = AzimuthGrid.from_array(array, settings.grid_deg)
        self.max_sources = min(settings.max_sources, len(array) // 2)
        self._band = framing.get_band(settings.low_hz, settings.high_hz)
        if self._band.start >= self._band.stop:
            raise InputError(
                f"Expected at least one frequency bin between low_hz={settings.low_hz:g} and "
                f"high_hz={settings.high_hz:g} at a sample rate of {rate} Hz; widen the band."
            )
        self._array = array
        self._frequencies = framing.frequencies[self._band]
        self.exclude_microphones(())
        self._stft = StreamingStft(framing, len(array))
        self._interval_frames = round(settings.step_s / _HOP_S)
        self.interval_samples = self._interval_frames * framing.hop_length
        self._averaging_frames = round(settings.average_s / _HOP_S)
        self._history: Spectra = np.zeros((self._averaging_frames, len(self._frequencies), len(array)), np.complex64)
        self._frames_since_spectrum = 0

    def exclude_microphones(self, microphones: Collection[int]) -> None:
        """Compute later spectra without the microphones whose indices are in `microphones`, and with all others."""
        self._valid_microphones = self._array.list_microphones_except(microphones)
        self._steering = compute_steering_vectors(
            self._array.select_microphones(self._valid_microphones), self._frequencies, self.grid.vectors
        )

    def process(self, block: Audio) -> Array:
        """Return the spectra that `block`, of shape (samples, microphones), completes.

        The result is in dB and has shape (spectra, directions). A row is NaN where the input is digital silence.
        """
        new_frames = self._stft.process(block)[:, self._band]
        frames = np.concatenate([self._history, new_frames])
        first_end = self._averaging_frames + self._interval_frames - self._frames_since_spectrum
        spectra = [
            self._compute_spectrum(frames[end - self._averaging_frames : end])
            for end in range(first_end, len(frames) + 1, self._interval_frames)
        ]
        self._frames_since_spectrum = (self._frames_since_spectrum + len(new_frames)) % self._interval_frames
        self._history = frames[-self._averaging_frames :].copy()
        return np.reshape(spectra, (-1, len(self.grid)))

    def _compute_spectrum(self, frames: Spectra) -> Array:
        nonzero_frame_count = np.count_nonzero(frames.any(axis=(1, 2)))
        if nonzero_frame_count < frames.shape[2]:  # the covariance of equation 7.1 cannot have full rank
            return np.full(len(self.grid), np.nan)
        snapshots = frames[:, :, self._valid_microphones].transpose(1, 2, 0).astype(np.complex128, order="C")
        covariances = snapshots @ snapshots.conj().transpose(0, 2, 1)
        source_count = min(self.max_sources, len(self._valid_microphones) // 2)
        return compute_music_spectrum(covariances, self._steering, source_count)
