"""The onsets of a calibration recording: the time-frequency bins in which the direct path dominates."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from bnp_audition.dsp.stft import Framing, StreamingStft
from bnp_audition.utils.array_types import Array, Audio

_FRAME_S = 0.016  # short, so that the first frame of an onset ends before most reflections arrive
_HOP_S = 0.008
_BAND_HZ = (100.0, 8000.0)
_DECAY_PER_FRAME = 0.75  # of the smoothed power, which stands for the reverberation of earlier frames
_WARM_UP_FRAME_COUNT = 8  # the first frames only initialize the smoothed power
_MIN_POWER_RATIO = 3.0  # of an onset to the smoothed power
_MAX_POWER_RATIO = 100.0  # a larger ratio does not increase the weight
_NOISE_FLOOR_PERCENTILE = 20
_MIN_NOISE_FLOOR_RATIO = 8.0  # of an onset's power to the noise floor


@dataclass(frozen=True)
class WeightedOnsets:
    """Time-frequency bins whose power has just risen, in the order of time."""

    duration_s: float
    """The duration of the recording."""
    frequencies: Array
    """`(bins,)` uniformly spaced frequencies in Hz."""
    times_s: Array
    """`(onsets,)` times of the frames' centers."""
    bins: Array
    """`(onsets,)` indices into `frequencies`."""
    weights: Array
    """`(onsets,)` positive weights, which increase with the rise in power."""
    vectors: Array
    """`(onsets, microphones)` complex observations of unit norm."""

    def select_onsets(self, mask: Array) -> WeightedOnsets:
        """Return the onsets for which the `(onsets,)` `mask` is true."""
        return replace(
            self,
            times_s=self.times_s[mask],
            bins=self.bins[mask],
            weights=self.weights[mask],
            vectors=self.vectors[mask],
        )


def extract_onsets(blocks: Iterable[Audio], rate: int, microphone_count: int) -> WeightedOnsets:
    """Return the onsets in `blocks`, each of shape (samples, `microphone_count`), with the sample rate `rate` in Hz."""
    framing = Framing.from_seconds(rate, _FRAME_S, _HOP_S)
    band = framing.get_band(*_BAND_HZ)
    frequencies = framing.frequencies[band]
    stft = StreamingStft(framing, microphone_count)
    filter_state = np.zeros((1, len(frequencies)))
    power_blocks, ratio_blocks, vector_blocks = [], [], []
    for block in blocks:
        spectra = stft.process(block)[:, band]
        power = np.square(abs(spectra), dtype=float).sum(axis=2)
        previous_power = power
        if len(power):
            previous_power, filter_state = scipy.signal.lfilter(
                [0, 1 - _DECAY_PER_FRAME], [1, -_DECAY_PER_FRAME], power, axis=0, zi=filter_state
            )
        ratios = power / np.maximum(previous_power, power / _MAX_POWER_RATIO + np.finfo(float).tiny)
        is_onset = ratios > _MIN_POWER_RATIO
        power_blocks.append(power)
        ratio_blocks.append(ratios)
        vector_blocks.append((spectra[is_onset] / np.sqrt(power[is_onset, None])).astype(np.complex64))
    power, ratios = np.concatenate(power_blocks), np.concatenate(ratio_blocks)
    frames, bins = np.nonzero(ratios > _MIN_POWER_RATIO)
    times_s = ((frames + 1) * framing.hop_length - framing.frame_length / 2) / rate
    weights = np.log(ratios[frames, bins] / _MIN_POWER_RATIO) ** 2
    noise_floor = np.percentile(power, _NOISE_FLOOR_PERCENTILE, axis=0) if len(power) else np.zeros(len(frequencies))
    duration_s = len(power) * framing.hop_length / rate
    return WeightedOnsets(duration_s, frequencies, times_s, bins, weights, np.concatenate(vector_blocks)).select_onsets(
        (power[frames, bins] > _MIN_NOISE_FLOOR_RATIO * noise_floor[bins]) & (frames >= _WARM_UP_FRAME_COUNT)
    )
