"""Aligns audio with a tracker's updates for online separation, as in the `separator` node and `separate --stream`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bnp_audition.datatypes import ONLINE_SAMPLE_RATE, AudioChunk, TrackedSource, TrackerUpdate
from bnp_audition.dsp.buffers import AudioQueue
from bnp_audition.dsp.resampling import LowLatencyResampler
from bnp_audition.separation.beamforming.online import OnlineBeamformer
from bnp_audition.separation.hdp.source_assignment import TrackedSourceAssigner
from bnp_audition.separation.windowed_sampler import WindowedSampler, WindowSettings
from bnp_audition.settings import define_setting
from bnp_audition.utils.array_types import Audio

# A sampler's window waits for this much more of the tracks, so that a source confirmed just after it keeps its onset.
_LOOK_AHEAD_SAMPLES = ONLINE_SAMPLE_RATE // 2
_TRACKER_LATENCY_S = 0.25  # an upper bound on how far the tracker's updates normally lag the audio


@dataclass(frozen=True)
class OnlineWindowSettings(WindowSettings):
    """The samplers' settings, with a shorter window for a lower latency."""

    window_s: float = define_setting(4.0, "Duration of the window that a sampler separates at one time.", 1.0, 20.0)


class _QueuedUpdate(NamedTuple):
    position: int
    """The update's time, in samples at `ONLINE_SAMPLE_RATE`."""
    update: TrackerUpdate


class OnlineSeparator(ABC):
    """Buffers audio and tracker updates, which may arrive separately, and returns chunks at `ONLINE_SAMPLE_RATE`.

    It works in segments. A segment is ready when its audio and the tracker's updates for it have both arrived, and it
    is then either processed or skipped.

    Args:
        separator: The separator to run, at `ONLINE_SAMPLE_RATE`.
        microphone_count: The number of columns in each block.
        rate: The sample rate of the input in Hz.
        max_segment_s: The most audio that must be buffered before a segment is ready.
    """

    def __init__(
        self, separator: OnlineBeamformer | WindowedSampler, microphone_count: int, rate: int, max_segment_s: float
    ) -> None:
        self.max_segment_s = max_segment_s
        self._separator = separator
        self._microphone_count = microphone_count
        self._rate = rate
        self._resampler = LowLatencyResampler(rate, ONLINE_SAMPLE_RATE, microphone_count)
        self._audio = AudioQueue(microphone_count)
        self._updates: deque[_QueuedUpdate] = deque()
        self._tracked_position = 0
        self._consumed_position = 0
        self._excluded_microphones: tuple[int, ...] = ()

    @property
    def backlog_s(self) -> float:
        """The duration of the audio that is buffered and not yet separated."""
        return len(self._audio) / ONLINE_SAMPLE_RATE

    def process(self, block: Audio | None = None, steps: Sequence[TrackerUpdate] = ()) -> list[AudioChunk]:
        """Buffer `block`, of shape (samples, microphones), and the tracker updates `steps`; separate what is ready."""
        self.add_input(block, steps)
        chunks = []
        while self.count_ready_segments():
            chunks += self.process_segment()
        return chunks

    def flush(self) -> list[AudioChunk]:
        """Separate the remaining audio, and end every utterance."""
        self._audio.append_block(self._resampler.flush())
        chunks = []
        while len(self._audio):
            chunks += self.process_segment()
        return chunks + self._separator.flush()

    def add_input(self, block: Audio | None = None, updates: Sequence[TrackerUpdate] = ()) -> None:
        """Buffer `block`, of shape (samples, microphones), and `updates`, without separating."""
        if block is not None:
            self._audio.append_block(self._resampler.process(block))
        for update in updates:
            position = update.sample * ONLINE_SAMPLE_RATE // self._rate - self._resampler.latency_samples
            if position > self._tracked_position:
                self._updates.append(_QueuedUpdate(position, update))
                self._tracked_position = position

    @abstractmethod
    def count_ready_segments(self) -> int:
        """Return the number of segments that are ready, but at most 2."""

    def process_segment(self) -> list[AudioChunk]:
        """Separate the next segment."""
        audio, updates = self._pop_segment()
        excluded = updates[-1].excluded_microphones if updates else self._excluded_microphones
        if excluded != self._excluded_microphones and self._microphone_count - len(excluded) >= 2:
            self._separator.exclude_microphones(excluded)
            self._excluded_microphones = excluded
        return self._separate(audio, updates)

    def skip_segment(self) -> list[AudioChunk]:
        """Discard the next segment, to shed load or because its updates never arrived. This ends every utterance."""
        audio, _ = self._pop_segment()
        return self._separator.skip_block(audio)

    @abstractmethod
    def _pop_segment(self) -> tuple[Audio, list[TrackerUpdate]]: ...

    @abstractmethod
    def _separate(self, audio: Audio, updates: list[TrackerUpdate]) -> list[AudioChunk]: ...

    def _pop_samples(self, sample_count: int, look_ahead_samples: int) -> tuple[Audio, list[TrackerUpdate]]:
        audio = self._audio.pop_samples(sample_count)
        self._consumed_position += len(audio)
        updates = []
        while self._updates and self._updates[0].position <= self._consumed_position + look_ahead_samples:
            updates.append(self._updates.popleft().update)
        return audio, updates


class SynchronizedBeamformer(OnlineSeparator):
    """The default online separator, which runs `beamformer` on one segment for each tracker update."""

    def __init__(self, beamformer: OnlineBeamformer, microphone_count: int, rate: int) -> None:
        super().__init__(beamformer, microphone_count, rate, _TRACKER_LATENCY_S)
        self.beamformer = beamformer
        self._sources: tuple[TrackedSource, ...] = ()

    def count_ready_segments(self) -> int:
        buffered_position = self._consumed_position + len(self._audio)
        return sum(self._updates[index].position <= buffered_position for index in range(min(len(self._updates), 2)))

    def _pop_segment(self) -> tuple[Audio, list[TrackerUpdate]]:
        sample_count = ONLINE_SAMPLE_RATE
        if self._updates:
            sample_count = min(max(self._updates[0].position - self._consumed_position, 0), sample_count)
        return self._pop_samples(sample_count, 0)

    def _separate(self, audio: Audio, updates: list[TrackerUpdate]) -> list[AudioChunk]:
        if updates:
            self._sources = updates[-1].sources
        return self.beamformer.process(audio, self._sources)


class SynchronizedSampler(OnlineSeparator):
    """Runs `sampler` on one segment for each of its windows, and gives the tracks to its `assigner`."""

    def __init__(
        self, sampler: WindowedSampler, assigner: TrackedSourceAssigner, microphone_count: int, rate: int
    ) -> None:
        max_segment_s = (sampler.window_samples + _LOOK_AHEAD_SAMPLES) / ONLINE_SAMPLE_RATE + _TRACKER_LATENCY_S
        super().__init__(sampler, microphone_count, rate, max_segment_s)
        self._sampler = sampler
        self._assigner = assigner

    def count_ready_segments(self) -> int:
        tracked_samples = self._tracked_position - _LOOK_AHEAD_SAMPLES - self._consumed_position
        return min(max(min(len(self._audio), tracked_samples) // self._sampler.window_samples, 0), 2)

    def _pop_segment(self) -> tuple[Audio, list[TrackerUpdate]]:
        self._assigner.discard_updates_before(self._consumed_position / ONLINE_SAMPLE_RATE)
        audio, updates = self._pop_samples(self._sampler.window_samples, _LOOK_AHEAD_SAMPLES)
        for update in updates:
            self._assigner.add_tracker_update(update.sample / self._rate, update.sources)
        return audio, updates

    def _separate(self, audio: Audio, updates: list[TrackerUpdate]) -> list[AudioChunk]:
        return self._sampler.process(audio)
