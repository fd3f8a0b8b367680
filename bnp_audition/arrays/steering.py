"""Far-field steering vectors, the coherence of a diffuse field, and the azimuth search grid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.utils.angles import make_unit_vectors, wrap_angle_deg
from bnp_audition.utils.array_types import Array

DIAGONAL_LOADING = 0.03
"""The relative power of sensor noise and microphone mismatch, which whitening would otherwise amplify."""


def compute_steering_vectors(array: MicrophoneArray, frequencies: Array, directions: Array) -> Array:
    """Return the array's responses to plane waves, with phases relative to its centroid.

    Args:
        array: The array. If it has measured transfer functions, they correct the free-field responses.
        frequencies: The frequencies in Hz, of shape (bins,).
        directions: Unit vectors toward the sources, of shape (directions, 3).

    Returns:
        Complex vectors of unit norm, of shape (bins, directions, microphones).
    """
    advances_s = directions @ (array.positions - array.positions.mean(axis=0)).T / array.speed_of_sound
    phases = (2 * np.pi * frequencies[:, None, None] * advances_s).astype(np.float32)
    steering = np.empty(phases.shape, np.complex64)
    steering.real, steering.imag = np.cos(phases), np.sin(phases)  # ten times as fast as a complex exponential
    if array.transfer_functions is not None:
        steering *= array.transfer_functions.get_nearest_corrections(frequencies, directions)
    return steering / np.float32(np.sqrt(len(array)))


def compute_diffuse_coherence(array: MicrophoneArray, frequencies: Array) -> Array:
    """Return the coherence of a spherically isotropic field at `array`, of shape (bins, microphones, microphones).

    `frequencies` is in Hz and has shape (bins,).
    """
    return np.sinc(2 * frequencies[:, None, None] * array.distances / array.speed_of_sound)


def compute_diffuse_whitening(array: MicrophoneArray, frequencies: Array) -> Array:
    """Return symmetric matrices, of shape (bins, microphones, microphones), that whiten a diffuse field at `array`.

    `frequencies` is in Hz and has shape (bins,). The coherence is regularized with `DIAGONAL_LOADING`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(compute_diffuse_coherence(array, frequencies))
    return (eigenvectors / np.sqrt(eigenvalues + DIAGONAL_LOADING)[:, None]) @ eigenvectors.transpose(0, 2, 1)


@dataclass(frozen=True, eq=False)
class AzimuthGrid:
    """Uniformly spaced directions in the horizontal plane. `len` counts them."""

    azimuths_deg: Array
    """The azimuths in degrees, of shape (directions,), in counterclockwise order."""
    step_deg: float
    """The spacing, in degrees."""
    is_circular: bool
    """True for a full circle, and False for the front semicircle of a mirror-ambiguous array."""

    @classmethod
    def from_array(cls, array: MicrophoneArray, step_deg: float = 5.0) -> AzimuthGrid:
        """Return the grid of the azimuths that `array` reports, with `step_deg` adjusted to divide 180°."""
        step_count = round(180 / step_deg)
        step_deg = 180 / step_count
        if array.front_normal is None or not array.is_front_back_ambiguous:
            return cls(step_deg * np.arange(1 - step_count, step_count + 1), step_deg, is_circular=True)
        broadside_deg = np.degrees(np.arctan2(array.front_normal[1], array.front_normal[0]))
        return cls(
            wrap_angle_deg(broadside_deg - 90 + step_deg * np.arange(step_count + 1)), step_deg, is_circular=False
        )

    def __len__(self) -> int:
        return len(self.azimuths_deg)

    @property
    def vectors(self) -> Array:
        """The unit vectors, of shape (directions, 3)."""
        return make_unit_vectors(self.azimuths_deg)
