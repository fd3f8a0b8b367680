"""The stage around a tracker that detects channel faults and filters the tracker's updates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bnp_audition.arrays.channel_faults import (
    ChannelFaultDetector,
    describe_unusable_array,
    select_excluded_microphones,
)
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.datatypes import ChannelFault, Sector, TrackerUpdate, is_in_any_sector
from bnp_audition.errors import InputError
from bnp_audition.tracking.onset.tracker import OnsetTracker, TrackerSettings
from bnp_audition.tracking.protocol import Tracker
from bnp_audition.utils.array_types import Audio


class MonitoredTracker:
    """A tracker that excludes faulty microphones while it runs. Its updates do not depend on the block size.

    Args:
        tracker: The tracker to run.
        array: The microphones that each block holds.
        rate: The sample rate in Hz.
        excluded_sectors: The azimuth sectors in which no source is reported.
        forward_playback: Whether `tracker` also receives a playback channel that follows the microphones.
        period_s: The minimum time between two reported updates.

    Attributes:
        fault_detector: The detector, which holds the current and the past channel faults.
        unusable_reason: Why no source can be reported at present, or None while enough microphones work.
    """

    def __init__(
        self,
        tracker: Tracker,
        array: MicrophoneArray,
        rate: int,
        *,
        excluded_sectors: Sequence[Sector],
        forward_playback: bool,
        period_s: float,
    ) -> None:
        self.microphone_count = len(array)
        self.fault_detector = ChannelFaultDetector(array, rate)
        self.unusable_reason: str | None = None
        self._tracker = tracker
        self._excluded_sectors = excluded_sectors
        self._forwarded_channel_count = len(array) + forward_playback
        self._period_samples = period_s * rate
        self._sample_count = 0
        self._last_reported_sample = 0
        self._faults: tuple[ChannelFault, ...] = ()
        self._excluded_microphones: tuple[int, ...] = ()

    def process(self, block: Audio) -> list[TrackerUpdate]:
        """Return the updates that `block` completes.

        `block` has shape (samples, microphones), with one more column if it holds the playback channel.
        """
        if block.ndim != 2 or not self.microphone_count <= block.shape[1] <= self.microphone_count + 1:
            raise InputError(
                f"Expected a block of shape (samples, {self.microphone_count}), got {block.shape}; "
                "pass the microphones alone."
            )
        block = np.asarray(block, np.float32)
        updates: list[TrackerUpdate] = []
        start, window_samples = 0, self.fault_detector.window_length
        while start < len(block):  # faults change only at the end of a window, so split the block there
            part = block[start : start + window_samples - self._sample_count % window_samples]
            updates += self._filter_updates(self._tracker.process(part[:, : self._forwarded_channel_count]))
            faults = self.fault_detector.process(part[:, : self.microphone_count])
            start += len(part)
            self._sample_count += len(part)
            if faults != self._faults:
                self._apply_faults(faults)
        return updates

    def flush(self) -> list[TrackerUpdate]:
        """Return the remaining updates at the end of the input."""
        return self._filter_updates(self._tracker.flush())

    def update_settings(self, settings: TrackerSettings, excluded_sectors: Sequence[Sector]) -> None:
        """Change `excluded_sectors`, and the `settings` of an onset tracker, without losing a track."""
        self._excluded_sectors = excluded_sectors
        if isinstance(self._tracker, OnsetTracker):
            self._tracker.update_settings(settings)

    def _apply_faults(self, faults: tuple[ChannelFault, ...]) -> None:
        self._faults = faults
        self.unusable_reason = describe_unusable_array(faults, self.microphone_count)
        excluded_microphones = select_excluded_microphones(faults, self.microphone_count)
        if not self.unusable_reason and excluded_microphones != self._excluded_microphones:
            self._tracker.exclude_microphones(excluded_microphones)
            self._excluded_microphones = excluded_microphones

    def _filter_updates(self, updates: list[TrackerUpdate]) -> list[TrackerUpdate]:
        reported = []
        for update in updates:
            if update.sample - self._last_reported_sample >= self._period_samples:
                self._last_reported_sample = update.sample
                reported.append(self._filter_sources(update))
        return reported

    def _filter_sources(self, update: TrackerUpdate) -> TrackerUpdate:
        if not (self._excluded_sectors or self._excluded_microphones or self.unusable_reason):
            return update
        sources = tuple(
            source
            for source in update.sources
            if not self.unusable_reason and not is_in_any_sector(self._excluded_sectors, source.azimuth_deg)
        )
        return TrackerUpdate(update.sample, sources, self._excluded_microphones)
