"""Detection of faulty channels in windows of about 0.5 s, and the policy for excluding them. Both ignore gain."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from bnp_audition.arrays.channel_order import ChannelOrderScorer
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import ChannelFault, ChannelFaultType
from bnp_audition.dsp.buffers import BlockAligner
from bnp_audition.utils.array_types import Array, Audio

_SEGMENT_S = 0.032  # the time resolution of the noise floor and of onsets
_SEGMENTS_PER_WINDOW = 16

_MIN_CLIPPED_FRACTION = 0.01  # of a window's samples that equal the channel's minimum or maximum
_MIN_QUANTIZATION_LEVELS = 64  # a channel with fewer distinct values is quiet, not clipped

_DEAD_POWER_RATIO = 1e-3  # relative to the median channel (−30 dB)

_MIN_DUPLICATE_CORRELATION = 1 - 1e-5  # only pairs above this are compared sample by sample
_DUPLICATE_POWER_RATIO = 1e-7  # the power of a pair's difference, relative to the channel's (−70 dB)
_PLANE_WAVE_SCORE = 0.97  # above this GCC-PHAT score, one plane wave explains the identical channels
_DUPLICATE_SCORE_MARGIN = 0.01  # the cumulative score needed to mark a pair's lower index as the copy

_NOISY_FLOOR_RATIO = 16.0  # the high-frequency noise floor, relative to the median channel's (12 dB)
_GAIN_MISMATCH_CORRELATION = 0.7  # above this correlation, a channel's higher level is attributed to its gain
_UNCORRELATED_THRESHOLD = 0.3  # a channel is noisy if its highest correlation with another is below this,
_CORRELATED_THRESHOLD = 0.85  # while the median channel's is above this

# Hysteresis: the consecutive windows with a fault that report it, and those without it that clear it.
_WINDOWS_TO_REPORT: dict[ChannelFaultType, int] = {"dead": 1, "duplicated": 1, "clipped": 2, "noisy": 2}
_WINDOWS_TO_CLEAR = 3

_ONSET_POWER_RATIO = 4.0  # the increase in high-frequency power over two segments that counts as an onset
_ONSETS_PER_ORDER_TEST = 6
_ORDER_TEST_INTERVAL = 1200  # windows (about ten minutes) from a passed channel order test to the next


def select_excluded_microphones(faults: Collection[ChannelFault], microphone_count: int) -> tuple[int, ...]:
    """Return the sorted indices of the microphones to exclude, given the `faults` of `microphone_count` microphones."""
    excluded = {fault.microphone for fault in faults if fault.kind in ("dead", "duplicated", "noisy")}
    clipped = {fault.microphone for fault in faults if fault.kind == "clipped"}
    out_of_order = {fault.microphone for fault in faults if fault.kind == "out of order"}
    # Clipping on half of the microphones indicates a loud source, not a faulty channel.
    if 2 * len(clipped) < microphone_count and microphone_count - len(excluded | clipped) >= 3:
        excluded |= clipped
    # On a small array, the delays do not identify which channels are swapped.
    if microphone_count - len(excluded | out_of_order) >= 4:
        excluded |= out_of_order
    return tuple(sorted(excluded))


def describe_faults(faults: Collection[ChannelFault], microphones: Sequence[int]) -> list[str]:
    """Return a message for each of `faults` that also says whether its microphone is excluded.

    The faults are those of a subarray, and `microphones` lists its microphones' indices in the full array.
    """
    excluded = select_excluded_microphones(faults, len(microphones))
    messages = []
    for fault in faults:
        message = str(fault.map_microphones(microphones))
        messages.append(f"{message} It is excluded." if fault.microphone in excluded else message)
    return messages


def describe_unusable_array(faults: Collection[ChannelFault], microphone_count: int) -> str | None:
    """Return an error message if `faults` exclude all but one or none of `microphone_count` microphones, else None."""
    if microphone_count - len(select_excluded_microphones(faults, microphone_count)) >= 2:
        return None
    if all(fault.kind == "duplicated" for fault in faults):
        return "The channels are identical, so the audio is really mono; record each microphone on a separate channel."
    message = str(min(faults))
    return f"Fewer than two microphones work: {message[0].lower()}{message[1:]}"


class ChannelFaultDetector:
    """Detects the channel faults of `array` in a stream with the sample rate `rate`, in Hz.

    Attributes:
        window_length: The length of an analysis window, in samples.
        faults: The current faults, sorted. They change only at the end of a window that is not digital silence.
        observed_window_count: The number of analyzed windows, which excludes digital silence.
        order_tested: Whether the channel order has been tested.
    """

    def __init__(self, array: MicrophoneArray, rate: int) -> None:
        self._array = array
        self._rate = rate
        self._decimation_factor = max(rate // 1000, 1)  # decimation to about 1 kHz keeps the band below 500 Hz
        segment_length = self._decimation_factor * round(_SEGMENT_S * rate / self._decimation_factor)
        self.window_length = _SEGMENTS_PER_WINDOW * segment_length
        self.faults: tuple[ChannelFault, ...] = ()
        self.observed_window_count = 0
        self.order_tested = False

        self._aligner = BlockAligner(self.window_length)
        self._consecutive_counts: dict[ChannelFault, int] = {}
        self._windows_until_cleared: dict[ChannelFault, int] = {}  # its keys are the reported faults
        self._fault_window_counts: Counter[ChannelFault] = Counter()
        self._duplicate_scores: defaultdict[tuple[int, int], float] = defaultdict(float)
        self._onset_correlations: list[Array] = []
        self._next_order_test_window = 0
        self._out_of_order_microphones: list[int] = []

    def process(self, block: Audio) -> tuple[ChannelFault, ...]:
        """Analyze the windows that `block`, of shape (samples, microphones), completes, and return `faults`."""
        for window in self._aligner.process(block).reshape(-1, self.window_length, len(self._array)):
            signals = np.array(window.T, order="C")
            maxima, minima = signals.max(axis=1), signals.min(axis=1)
            if (maxima > minima).any():
                detected_faults, has_onset = self._analyze_window(signals, maxima, minima)
                self._update_faults(window, detected_faults, has_onset)
        return self.faults

    def get_persistent_faults(self, min_fraction: float) -> list[ChannelFault]:
        """Return the sorted faults that were present in at least `min_fraction` of the analyzed windows."""
        min_count = min_fraction * self.observed_window_count
        return sorted(fault for fault, count in self._fault_window_counts.items() if count >= min_count)

    @cached_property
    def _order_scorer(self) -> ChannelOrderScorer:
        return ChannelOrderScorer(self._array, self._rate)

    @cached_property
    def _has_close_neighbor(self) -> Array:
        """Whether each microphone is close enough to another for their signals to be correlated."""
        neighbor_distances = np.sort(self._array.distances, axis=1)[:, 1]
        return neighbor_distances < 2 * _compute_lower_median(neighbor_distances)

    def _analyze_window(self, signals: Array, maxima: Array, minima: Array) -> tuple[list[ChannelFault], bool]:
        """Return the faults detected in one window, and whether it contains an onset.

        `signals` has shape (microphones, samples) and is overwritten. `maxima` and `minima` are those of its rows.
        """
        microphone_count = len(signals)
        faults = _detect_clipped_channels(signals, maxima, minima)
        signals -= signals.mean(axis=1, keepdims=True)
        signals *= np.float32(1 / (maxima - minima).max())

        power = np.einsum("mt,mt->m", signals, signals)
        reference_power = power.max() if microphone_count == 2 else np.sort(power)[(microphone_count - 1) // 2]
        has_signal = (power > _DEAD_POWER_RATIO * reference_power) & (maxima > minima)
        faults += [ChannelFault(int(m), "dead") for m in np.flatnonzero(~has_signal)]

        factor = self._decimation_factor
        low_band = signals.reshape(microphone_count, -1, factor) @ np.ones(factor, np.float32)
        # The first difference removes rumble and drift, which differ between working microphones.
        low_band = np.diff(low_band).astype(float)
        covariance = low_band @ low_band.T
        amplitudes = np.sqrt(covariance.diagonal()) + 1e-30
        correlation = covariance / np.outer(amplitudes, amplitudes)
        correlation = correlation * np.outer(has_signal, has_signal) * (1 - np.eye(microphone_count))

        high_band = np.diff(signals.reshape(microphone_count, _SEGMENTS_PER_WINDOW, -1))
        high_band_power = np.einsum("mst,mst->ms", high_band, high_band)
        if has_signal.sum() > 2:
            faults += self._detect_noisy_channels(high_band_power.min(axis=1), amplitudes, correlation, has_signal)
        faults += self._detect_duplicated_channels(signals, power, correlation)

        segment_power = high_band_power[has_signal].sum(axis=0)
        return faults, bool((segment_power[2:] > _ONSET_POWER_RATIO * segment_power[:-2]).any())

    def _detect_noisy_channels(
        self, noise_floor: Array, amplitudes: Array, correlation: Array, has_signal: Array
    ) -> list[ChannelFault]:
        """Return a fault for each channel that has a high noise floor or is uncorrelated with its neighbors.

        Args:
            noise_floor: The minimum high-frequency power over the segments, of shape (microphones,).
            amplitudes: The amplitude below 500 Hz, of shape (microphones,).
            correlation: The correlation below 500 Hz, of shape (microphones, microphones), with a zero diagonal.
            has_signal: False for the dead channels, of shape (microphones,).
        """
        max_correlation = correlation.max(axis=1)
        relative_gain = np.maximum(amplitudes / _compute_lower_median(amplitudes[has_signal]), 1)
        gain_correction = np.where(max_correlation > _GAIN_MISMATCH_CORRELATION, relative_gain**2, 1)
        max_noise_floor = _NOISY_FLOOR_RATIO * _compute_lower_median(noise_floor[has_signal]) * gain_correction + 1e-9
        is_noisy = noise_floor > max_noise_floor
        if _compute_lower_median(max_correlation[has_signal]) > _CORRELATED_THRESHOLD:
            is_noisy |= (max_correlation < _UNCORRELATED_THRESHOLD) & self._has_close_neighbor
        return [ChannelFault(int(m), "noisy") for m in np.flatnonzero(has_signal & is_noisy)]

    def _detect_duplicated_channels(self, signals: Array, power: Array, correlation: Array) -> list[ChannelFault]:
        """Return a fault for each copy: of two identical channels, the one whose delays fit its position worse."""
        identical_pairs = [
            (first, second)
            for first, second in np.argwhere(np.triu(correlation) > _MIN_DUPLICATE_CORRELATION).tolist()
            if np.square(signals[first] - signals[second]).sum() < _DUPLICATE_POWER_RATIO * power[first]
        ]
        if not identical_pairs:
            return []
        if len(identical_pairs) == math.comb(len(signals), 2):  # mono audio
            return [ChannelFault(microphone, "duplicated", 0) for microphone in range(1, len(signals))]
        scorer = self._order_scorer
        gcc_phat = scorer.compute_onset_gcc_phat(signals.T)[None]
        if scorer.score_assignment(gcc_phat, range(len(signals))) > _PLANE_WAVE_SCORE:
            return []  # a noiseless plane wave along an axis of symmetry also gives identical channels
        faults: dict[int, ChannelFault] = {}
        for first, second in identical_pairs:
            score_without_first = scorer.score_assignment(gcc_phat, self._array.list_microphones_except([first]))
            score_without_second = scorer.score_assignment(gcc_phat, self._array.list_microphones_except([second]))
            self._duplicate_scores[first, second] += score_without_first - score_without_second
            first_is_copy = self._duplicate_scores[first, second] > _DUPLICATE_SCORE_MARGIN
            copy, original = (first, second) if first_is_copy else (second, first)
            faults.setdefault(copy, ChannelFault(copy, "duplicated", original))
        return list(faults.values())

    def _update_faults(self, window: Audio, detected_faults: list[ChannelFault], has_onset: bool) -> None:
        """Apply hysteresis to one window's `detected_faults`, and add the result of the channel order test."""
        self.observed_window_count += 1
        self._consecutive_counts = {fault: self._consecutive_counts.get(fault, 0) + 1 for fault in detected_faults}
        # If the copy and the original of a duplicated pair change roles, the previous fault is cleared immediately.
        superseded = {ChannelFault(f.original_microphone, f.kind, f.microphone) for f in detected_faults}
        self._windows_until_cleared = {
            fault: count - 1
            for fault, count in self._windows_until_cleared.items()
            if count > 1 and fault not in superseded
        }
        for fault, count in self._consecutive_counts.items():
            if count >= _WINDOWS_TO_REPORT[fault.kind] or fault in self._windows_until_cleared:
                self._windows_until_cleared[fault] = _WINDOWS_TO_CLEAR
                self._fault_window_counts[fault] += 1
        if has_onset and self.observed_window_count > self._next_order_test_window:
            self._update_order_test(window)
        order_faults = [ChannelFault(microphone, "out of order") for microphone in self._out_of_order_microphones]
        self._fault_window_counts.update(order_faults)
        self.faults = tuple(sorted([*self._windows_until_cleared, *order_faults]))

    def _update_order_test(self, window: Audio) -> None:
        """Store the GCC-PHAT of the onset in `window`, and test the channel order once there are enough onsets."""
        excluded = select_excluded_microphones(self._windows_until_cleared.keys(), len(self._array))
        valid_microphones = self._array.list_microphones_except(excluded)
        if len(valid_microphones) < 3 or self._array.transfer_functions is not None:
            return
        self._onset_correlations.append(self._order_scorer.compute_onset_gcc_phat(window))
        if len(self._onset_correlations) < _ONSETS_PER_ORDER_TEST:
            return
        gcc_phat = np.array(self._onset_correlations)
        self._onset_correlations = []
        self._out_of_order_microphones = self._order_scorer.find_out_of_order_microphones(gcc_phat, valid_microphones)
        self.order_tested = True
        interval = 0 if self._out_of_order_microphones else _ORDER_TEST_INTERVAL
        self._next_order_test_window = self.observed_window_count + interval


def _detect_clipped_channels(signals: Array, maxima: Array, minima: Array) -> list[ChannelFault]:
    """Return a fault for each row of `signals` (microphones, samples) that is often at its maximum or minimum."""
    saturated_counts = np.count_nonzero((signals == maxima[:, None]) | (signals == minima[:, None]), axis=1)
    candidates = np.flatnonzero(saturated_counts > _MIN_CLIPPED_FRACTION * signals.shape[1])
    return [
        ChannelFault(int(m), "clipped") for m in candidates if len(np.unique(signals[m])) > _MIN_QUANTIZATION_LEVELS
    ]


def _compute_lower_median(values: Array) -> float:
    """Return the lower median of `values`, of shape (n,), without the overhead of `np.median`."""
    return sorted(values.tolist())[(len(values) - 1) // 2]
