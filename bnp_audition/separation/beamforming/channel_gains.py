"""Estimation of the microphones' relative gains from the sound that they receive."""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.dsp.stft import Framing
from bnp_audition.utils.array_types import Array, Spectra

GAIN_BAND_HZ = (100.0, 1200.0)
"""The band in which levels are compared. A body between the microphones casts little shadow in it."""

_TIME_CONSTANT_S = 20.0
_FRAME_STRIDE = 8  # one frame in this many is used, which saves time
_UPDATE_THRESHOLD = 0.03  # in nepers (0.26 dB); each change of the gains slightly invalidates the spatial statistics
_MAX_LOG_GAIN = math.log(100)  # a microphone that is 40 dB weaker or stronger is faulty
_MIN_MAGNITUDE = 1e-12  # a smaller one is digital silence


class ChannelGainEstimator:
    """Averages each microphone's log magnitude, relative to the first microphone's, over time-frequency bins.

    A bin's weight is the geometric mean of its magnitudes. Scaling one channel scales all weights equally, so it
    scales that channel's estimate by the same factor and leaves the others unchanged.

    Args:
        framing: The STFT framing.
        microphone_count: M.

    Attributes:
        gains: The amplitude gains, of shape (M,). The first is 1.
    """

    def __init__(self, framing: Framing, microphone_count: int) -> None:
        self.gains: Array = np.ones(microphone_count)
        self._bins = framing.get_band(*GAIN_BAND_HZ)
        self._stride_s = _FRAME_STRIDE * framing.hop_length / framing.rate
        self._frame_count = 0
        self._log_magnitude_sums: Array = np.zeros(microphone_count)
        self._weight_sum = 0.0

    def add_spectra(self, spectra: Spectra) -> bool:
        """Add `spectra` (frames, all bins, M) to the average, and return whether `gains` changed."""
        frames = spectra[-self._frame_count % _FRAME_STRIDE :: _FRAME_STRIDE, self._bins]
        self._frame_count += len(spectra)
        if not len(frames):
            return False
        magnitudes = abs(frames.transpose(2, 0, 1)).reshape(len(self.gains), -1)
        log_magnitudes = np.log(np.maximum(magnitudes, _MIN_MAGNITUDE))
        weights = np.exp(log_magnitudes.mean(axis=0)) * (magnitudes.min(axis=0) > _MIN_MAGNITUDE)
        if not weights.any():
            return False
        forgetting_factor = math.exp(-len(frames) * self._stride_s / _TIME_CONSTANT_S)
        self._log_magnitude_sums = forgetting_factor * self._log_magnitude_sums + log_magnitudes @ weights
        self._weight_sum = forgetting_factor * self._weight_sum + float(weights.sum())
        log_gains = (self._log_magnitude_sums - self._log_magnitude_sums[0]) / self._weight_sum
        log_gains = log_gains.clip(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)
        if abs(log_gains - np.log(self.gains)).max() <= _UPDATE_THRESHOLD:
            return False
        self.gains = np.exp(log_gains)
        return True
