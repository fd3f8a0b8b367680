"""The spatial covariance of the robot's ego-noise: its estimation, its suppression and its JSON file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import Direction
from bnp_audition.dsp.stft import Framing, StreamingStft, normalize_bins
from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Array, Audio
from bnp_audition.utils.limited_reads import read_limited_bytes

FORMAT_VERSION = 1
FILE_PREFIX = '{"format": "bnp_audition noise profile"'
MAX_NOISE_DIRECTIONS = 16
_FRAME_S = 0.032
_HOP_S = 0.016
_MAX_FREQUENCY_HZ = 8000.0
_MIN_DURATION_S = 1.0  # of audio that is not digital silence
_MAX_ATTENUATION = 100.0  # the depth of a null, as an amplitude ratio (40 dB)


@dataclass(frozen=True, eq=False)
class NoiseProfile:
    """The spatial covariance matrices of the robot's own noise, as recorded by one array."""

    frequencies: Array
    """The frequency of each bin in Hz, of shape (bins,)."""
    covariances: Array
    """The complex matrices, of shape (bins, microphones, microphones). Unit traces make them independent of gain."""

    @classmethod
    def from_blocks(cls, blocks: Iterable[Audio], rate: int, microphone_count: int) -> NoiseProfile:
        """Return the profile that is estimated from a recording of the noise alone.

        Every time-frequency bin has the same weight, so loud wheels do not mask a quiet fan.

        Args:
            blocks: The recording, in blocks of shape (samples, microphones).
            rate: The sample rate, in Hz.
            microphone_count: The number of channels in each block.
        """
        framing = Framing.from_seconds(rate, _FRAME_S, _HOP_S)
        band = framing.get_band(0, _MAX_FREQUENCY_HZ)
        stft = StreamingStft(framing, microphone_count)
        scatter = np.zeros((band.stop - band.start, microphone_count, microphone_count), complex)
        for block in blocks:
            observations = normalize_bins(stft.process(block)[:, band])[0].transpose(1, 2, 0)
            scatter += observations @ observations.conj().transpose(0, 2, 1)
        frame_counts = np.einsum("fmm->f", scatter).real  # each frame that is not silent adds 1 to the trace
        sample_count = frame_counts.min() * framing.hop_length
        if sample_count < _MIN_DURATION_S * rate:
            raise InputError(
                f"The recording has {sample_count / rate:.2f} s of sound, less than the minimum of "
                f"{_MIN_DURATION_S:g} s; record about 10 s of the robot's noise."
            )
        return cls(framing.frequencies[band], scatter / frame_counts[:, None, None])

    def validate_array(self, array: MicrophoneArray) -> None:
        """Raise `InputError` unless `array` has the profile's number of microphones."""
        if self.covariances.shape[1] != len(array):
            raise InputError(
                f"The noise profile has {self.covariances.shape[1]} microphones but the array has {len(array)}; "
                "record a profile with this array."
            )

    def get_covariances(self, frequencies: Array) -> Array:
        """Return the covariances (bins, microphones, microphones) nearest to `frequencies`, in Hz of shape (bins,)."""
        return self.covariances[abs(frequencies[:, None] - self.frequencies).argmin(axis=1)]

    def select_microphones(self, microphones: list[int]) -> NoiseProfile:
        """Return the profile of the subarray with the indices `microphones`, in that order."""
        return NoiseProfile(self.frequencies, self.covariances[:, microphones][:, :, microphones])

    def scale_microphones(self, scales: Array) -> NoiseProfile:
        """Return the profile of the same noise after each microphone is multiplied by its element of `scales`."""
        return NoiseProfile(self.frequencies, self.covariances * np.outer(scales, scales))

    def compute_nulling_matrices(self, whitening: Array, frequencies: Array, microphones: list[int]) -> Array:
        """Return matrices that attenuate the dominant eigenvectors of the whitened noise.

        An eigenvector whose eigenvalue is x dB above the median is attenuated by 2x dB, which leaves a margin for
        noise that is louder than in the recording.

        Args:
            whitening: The symmetric whitening matrices, of shape (bins, M, M).
            frequencies: The frequency of each bin in Hz, of shape (bins,).
            microphones: The indices of the M microphones in use.

        Returns:
            Hermitian matrices of shape (bins, M, M), to apply after `whitening`.
        """
        whitened_covariances = whitening @ self.select_microphones(microphones).get_covariances(frequencies) @ whitening
        eigenvalues, eigenvectors = np.linalg.eigh(whitened_covariances)
        median_eigenvalues = np.maximum(eigenvalues[:, (len(microphones) - 1) // 2, None], 1e-12)
        attenuation = np.clip(eigenvalues / median_eigenvalues, 1, _MAX_ATTENUATION)
        return (eigenvectors / attenuation[:, None]) @ eigenvectors.conj().transpose(0, 2, 1)

    def to_json(self) -> str:
        """Return the content of a file that `load_noise_profile` reads."""
        content = {
            "version": FORMAT_VERSION,
            "frequencies_hz": self.frequencies.tolist(),
            "real": self.covariances.real.round(7).tolist(),
            "imaginary": self.covariances.imag.round(7).tolist(),
        }
        return f"{FILE_PREFIX}, {json.dumps(content).removeprefix('{')}\n"


def validate_noise_directions(directions: Sequence[Direction]) -> None:
    """Raise `InputError` if there are more than `MAX_NOISE_DIRECTIONS` noise `directions`."""
    if len(directions) > MAX_NOISE_DIRECTIONS:
        raise InputError(f"There are {len(directions)} noise directions; give at most {MAX_NOISE_DIRECTIONS}.")


def load_noise_profile(path: str | os.PathLike[str]) -> NoiseProfile:
    """Return the profile in the file `path`, which `NoiseProfile.to_json` or `bnp-audition noise` wrote."""
    text = read_limited_bytes(Path(path), "a noise profile", max_megabytes=16)
    try:
        content = json.loads(text)
        version = content["version"]
        if version == FORMAT_VERSION:
            frequencies = np.array(content["frequencies_hz"], float)
            covariances = np.array(content["real"], float) + 1j * np.array(content["imaginary"], float)
            expected_shape = (*frequencies.shape, covariances.shape[2], covariances.shape[2])
            if covariances.shape != expected_shape or not np.isfinite(covariances.sum() + frequencies.sum()):
                raise ValueError("expected a finite square matrix for each frequency")
            return NoiseProfile(frequencies, covariances)
    except (IndexError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a noise profile; create one with `bnp-audition noise`.") from error
    raise InputError(f"{path} has format version {version!r}, not {FORMAT_VERSION}; upgrade bnp_audition to read it.")
