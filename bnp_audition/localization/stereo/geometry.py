"""The geometry of a microphone pair (Ding, section 4.2).

A direction is represented by sin θ, where θ is the angle from broadside, positive toward the first microphone.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import Direction
from bnp_audition.dsp.stft import Framing
from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Array, Spectra

SINE_GRID = np.linspace(-1, 1, 801)
"""The grid of sin θ on which every stereo spatial spectrum is evaluated."""
SINE_STEP = float(SINE_GRID[1] - SINE_GRID[0])
FRAME_S = 0.128
"""The STFT frame length of Ding's methods: 1024 samples at 8 kHz."""

_LOW_HZ = 400.0
_HIGH_HZ = 6000.0
_MIN_BANDWIDTH_HZ = 200.0  # for a wide pair, the lower band edge moves down to leave this much below aliasing


class StereoPair:
    """The phase model and the usable frequency bands of two microphones.

    Args:
        array: An array of exactly two microphones.
        framing: The STFT parameters.

    Attributes:
        framing: The STFT parameters.
        phase_slopes: The phase difference in radians per unit of sin θ at each frequency, of shape (bins,).
        low_hz: The lower edge of both bands.
        unaliased_band: The bins below the spatial aliasing frequency, where a phase difference determines θ.
        full_band: The bins up to 6 kHz, including those with spatial aliasing.
    """

    def __init__(self, array: MicrophoneArray, framing: Framing) -> None:
        if len(array) != 2:
            raise InputError(
                f"This method expects 2 microphones but the array has {len(array)}; select two, as in `--pair 0,1`."
            )
        horizontal_baseline = (array.positions[0] - array.positions[1]) * [1, 1, 0]
        spacing_m = float(np.linalg.norm(horizontal_baseline))
        max_delay_s = spacing_m / array.speed_of_sound
        aliasing_hz = 1 / (2 * max_delay_s)
        self._endfire = horizontal_baseline / spacing_m
        self._broadside = np.asarray(array.front_normal)
        self.framing = framing
        self.phase_slopes = 2 * np.pi * framing.frequencies * max_delay_s
        self.low_hz = min(_LOW_HZ, max(aliasing_hz - _MIN_BANDWIDTH_HZ, aliasing_hz / 3))
        self.unaliased_band = framing.get_band(self.low_hz, min(aliasing_hz, _HIGH_HZ))
        self.full_band = framing.get_band(self.low_hz, _HIGH_HZ)

    @cached_property
    def steering_phasors(self) -> Array:
        """The phase difference of a plane wave as a phasor, of shape (len(SINE_GRID), bins of `full_band`)."""
        return np.exp(1j * np.outer(SINE_GRID, self.phase_slopes[self.full_band])).astype(np.complex64)

    def convert_sine_to_direction(self, sine: float) -> Direction:
        """Return the horizontal direction in front of the pair whose sin θ is `sine`, in the array's frame."""
        return Direction.from_vector(sine * self._endfire + np.sqrt(max(1 - sine**2, 0)) * self._broadside)


def compute_phase_differences(spectra: Spectra) -> Array:
    """Return the inter-channel phase differences of `spectra`, of shape (..., 2), in radians and of shape (...).

    Equations 3.14 and 4.3 disagree in sign. Here the difference is positive where the first microphone leads.
    """
    return np.angle(spectra[..., 0] * spectra[..., 1].conj())


def convert_sine_to_deg(sines: ArrayLike) -> Array:
    """Return the angles from broadside in degrees. Values of `sines` outside [−1, 1] are clipped."""
    return np.degrees(np.arcsin(np.clip(sines, -1, 1)))
