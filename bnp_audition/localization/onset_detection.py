"""Selection of onsets: the time-frequency bins whose power has just risen.

An onset is dominated by the direct path, because the reflections have not yet arrived (the precedence effect).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.dsp.whitening import IMAG, REAL, WhitenedFrames
from bnp_audition.utils.array_types import Array

FRAME_S = 0.032
HOP_S = 0.016
MAX_ONSETS_PER_FRAME = 30
_MIN_POWER_RATIO = 1.8  # of a bin's power to its smoothed power in the previous frames
_MAX_THRESHOLD = 1e3  # the upper bound of the search for a power ratio threshold
_BISECTION_COUNT = 8
_RATIO_REGULARIZATION = 1e-4  # limits a power ratio to the inverse of this
_SMOOTHING_WEIGHT = 0.6  # of the newest frame in the smoothed power
_WARM_UP_FRAME_COUNT = 4  # the first frames only initialize the smoothed power
_MIN_POWER = 1e-30
_NO_ECHO_MASK = np.zeros((0, 0), bool)


class Onsets(NamedTuple):
    """The onsets of consecutive frames, ordered by frame and then by frequency."""

    frame_offsets: Array
    """`(frames + 1,)`: the onsets of frame t are those from `frame_offsets[t]` up to `frame_offsets[t + 1]`."""
    bins: Array
    """`(onsets,)` frequency bins, counted from the start of the band."""
    power_ratios: Array
    """`(onsets,)` ratios of the power to the smoothed power of the previous frames."""
    vectors: Array
    """`(onsets, microphones)` whitened complex observations of unit norm."""


class OnsetDetector:
    """A stage that selects up to `MAX_ONSETS_PER_FRAME` onsets from each frame.

    A frame holds the whitened spectra of `microphone_count` microphones, with `bin_count` frequency bins each.
    """

    def __init__(self, microphone_count: int, bin_count: int) -> None:
        self._microphone_count = microphone_count
        self._smoothed_power = np.zeros(bin_count, np.float32)
        self._remaining_warm_up_count = _WARM_UP_FRAME_COUNT

    def process(self, frames: WhitenedFrames, echo_mask: Array | None = None) -> Onsets:
        """Return the onsets of `frames`, except in the bins where the `(frames, bins)` `echo_mask` is true."""
        if echo_mask is None:
            echo_mask = _NO_ECHO_MASK
        warm_up_count = self._remaining_warm_up_count
        self._remaining_warm_up_count = max(warm_up_count - len(frames.power), 0)
        return Onsets(*_detect_onsets(frames.spectra, frames.power, echo_mask, self._smoothed_power, warm_up_count))

    def flush(self) -> Onsets:
        """Return the onsets of no frames, because the detector holds none back."""
        vectors = np.zeros((0, self._microphone_count), np.complex64)
        return Onsets(np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0), vectors)


@helper
def select_frames(onsets: Onsets, start_frame: int, end_frame: int) -> Onsets:
    """Return the onsets of a range of frames, without copying them.

    Args:
        onsets: The onsets of a block.
        start_frame: The first frame to select.
        end_frame: The frame after the last one to select.
    """
    start, end = onsets.frame_offsets[start_frame], onsets.frame_offsets[end_frame]
    frame_offsets = onsets.frame_offsets[start_frame : end_frame + 1] - start
    return Onsets(frame_offsets, onsets.bins[start:end], onsets.power_ratios[start:end], onsets.vectors[start:end])


@kernel
def _detect_onsets(
    spectra: Array, power: Array, echo_mask: Array, smoothed_power: Array, warm_up_count: int
) -> tuple[Array, Array, Array, Array]:
    """Return the fields of `Onsets`, and update `smoothed_power` in place. An empty `echo_mask` masks nothing."""
    frame_count, _, microphone_count, bin_count = spectra.shape
    frame_offsets = np.zeros(frame_count + 1, np.int64)
    bins = np.empty(frame_count * MAX_ONSETS_PER_FRAME, np.int64)
    power_ratios = np.empty(len(bins))
    vectors = np.empty((len(bins), microphone_count), np.complex64)
    frame_ratios = np.empty(bin_count, np.float32)
    onset_count = 0
    for t in range(frame_count):
        _compute_power_ratios(power[t], smoothed_power, frame_ratios)
        if t < warm_up_count:
            continue
        if len(echo_mask):
            for f in range(bin_count):
                if echo_mask[t, f]:
                    frame_ratios[f] = 0
        threshold = _find_threshold(frame_ratios)
        # After digital silence all bins have the same ratio, so no threshold limits their count. Subsample them.
        stride = (_count_above(frame_ratios, threshold) + MAX_ONSETS_PER_FRAME - 1) // MAX_ONSETS_PER_FRAME
        candidate_count = 0
        for f in range(bin_count):
            if frame_ratios[f] > np.float32(threshold):
                if candidate_count % stride == 0:
                    bins[onset_count] = f
                    power_ratios[onset_count] = frame_ratios[f]
                    scale = np.float32(1 / math.sqrt(power[t, f]))
                    for m in range(microphone_count):
                        real, imag = spectra[t, REAL, m, f], spectra[t, IMAG, m, f]
                        vectors[onset_count, m] = complex(scale * real, scale * imag)
                    onset_count += 1
                candidate_count += 1
        frame_offsets[t + 1] = onset_count
    return frame_offsets, bins[:onset_count], power_ratios[:onset_count], vectors[:onset_count]


@helper
def _compute_power_ratios(power: Array, smoothed_power: Array, ratios: Array) -> None:
    """Write the `ratios` of one frame's `power` to `smoothed_power`, and then update `smoothed_power`."""
    min_power = np.float32(_MIN_POWER)
    for f in range(len(power)):
        ratios[f] = power[f] / (smoothed_power[f] + np.float32(_RATIO_REGULARIZATION) * power[f] + min_power)
        smoothed_power[f] += np.float32(_SMOOTHING_WEIGHT) * (power[f] + min_power - smoothed_power[f])


@helper
def _find_threshold(ratios: Array) -> float:
    """Return a threshold that about `MAX_ONSETS_PER_FRAME` of the `ratios` exceed, by bisection on a log scale."""
    if _count_above(ratios, _MIN_POWER_RATIO) <= MAX_ONSETS_PER_FRAME:
        return _MIN_POWER_RATIO
    lower, upper = _MIN_POWER_RATIO, _MAX_THRESHOLD
    for _ in range(_BISECTION_COUNT):
        middle = math.sqrt(lower * upper)
        if _count_above(ratios, middle) > MAX_ONSETS_PER_FRAME:
            lower = middle
        else:
            upper = middle
    return upper


@helper
def _count_above(ratios: Array, threshold: float) -> int:
    count = 0
    for f in range(len(ratios)):
        count += ratios[f] > np.float32(threshold)
    return count
