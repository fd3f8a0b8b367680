"""Online equalization of the microphones' gains, from their levels at wavelengths that exceed the array."""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.dsp.stft import Framing
from bnp_audition.utils.array_types import Array

_BAND_HZ = (150.0, 600.0)  # here even a head's shadow is small
_MEMORY_FRAME_COUNT = 300.0  # of frames with full weight
# Sensor noise does not have the gains of the acoustic path, so a frame has full weight only if its power rises.
_ONSET_POWER_RATIO = 2.0
_STATIONARY_WEIGHT = 0.02
_POWER_SMOOTHING = 0.05  # the weight of one frame in the moving average of the power
# A near source or a body also causes small differences, which the propagation models explain. The correction grows
# from none to all of the difference over this range, in nepers of power: 3 dB to 6 dB.
_MIN_CORRECTED_DIFFERENCE, _FULLY_CORRECTED_DIFFERENCE = 0.69, 1.38
_MAX_DIFFERENCE = 6.9  # 30 dB, from which a channel counts as dead


class GainEqualizer:
    """A causal stage that scales each of `microphone_count` spectra with the STFT `framing` to the median level.

    Attributes:
        scales: The `(microphones,)` factors that were applied to the latest frame.
    """

    def __init__(self, framing: Framing, microphone_count: int) -> None:
        self.scales = np.ones(microphone_count)
        self._band = framing.get_band(*_BAND_HZ)
        self._differences = np.zeros(microphone_count)
        self._mean_power = self._total_weight = 0.0

    def process(self, spectra: Array) -> None:
        """Equalize the `(microphones, frames, bins)` complex `spectra` in place."""
        self._mean_power, self._total_weight = _equalize_frames(
            spectra,
            self._band.start,
            self._band.stop,
            self._differences,
            self.scales,
            self._mean_power,
            self._total_weight,
        )


@kernel
def _equalize_frames(
    spectra: Array,
    first_bin: int,
    end_bin: int,
    differences: Array,
    scales: Array,
    mean_power: float,
    total_weight: float,
) -> tuple[float, float]:
    """Update `differences`, the mean log power ratios to the median channel, and return the last two arguments."""
    microphone_count, frame_count, bin_count = spectra.shape
    powers = np.empty(microphone_count)
    for t in range(frame_count):
        for m in range(microphone_count):
            powers[m] = 1e-30
            for f in range(first_bin, end_bin):
                powers[m] += spectra[m, t, f].real ** 2 + spectra[m, t, f].imag ** 2
        median_power = _compute_upper_median(powers)
        if median_power > 1e-20:
            weight = 1.0 if median_power > _ONSET_POWER_RATIO * mean_power else _STATIONARY_WEIGHT
            mean_power += _POWER_SMOOTHING * (median_power - mean_power)
            total_weight = min(total_weight + weight, _MEMORY_FRAME_COUNT)
            for m in range(microphone_count):
                difference = math.log(powers[m] / median_power)
                if abs(difference) < _MAX_DIFFERENCE:
                    differences[m] += (difference - differences[m]) * weight / total_weight
                excess = abs(differences[m]) - _MIN_CORRECTED_DIFFERENCE
                fraction = min(max(excess / (_FULLY_CORRECTED_DIFFERENCE - _MIN_CORRECTED_DIFFERENCE), 0.0), 1.0)
                scales[m] = math.exp(-fraction * differences[m] / 2)
        for m in range(microphone_count):
            if scales[m] != 1:
                for f in range(bin_count):
                    spectra[m, t, f] *= np.float32(scales[m])
    return mean_power, total_weight


@helper
def _compute_upper_median(values: Array) -> float:
    """Return the element at the index `len(values) // 2` in ascending order. NumPy's sort is slow to compile."""
    median = math.inf
    for value in values:
        rank = 0
        for other in values:
            rank += other <= value
        if rank > len(values) // 2:
            median = min(median, value)
    return median
