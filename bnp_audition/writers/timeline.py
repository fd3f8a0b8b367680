"""Writes each source's chunks on the recording's timeline, with silence between its utterances."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np
import soxr

from bnp_audition.datatypes import AudioChunk
from bnp_audition.separation.energy import EnergyAccumulator, SourceEnergies
from bnp_audition.utils.array_types import Array

_SILENCE = np.zeros(1 << 16, np.float32)
# Online chunks are short and each write to a file is slow, so a timeline buffers up to this many short chunks.
_MAX_BUFFERED_CHUNK_COUNT = 32
_MAX_SHORT_CHUNK_SAMPLES = 4096


class AudioSink(Protocol):
    def write(self, samples: Array, /) -> None:
        """Append `samples`, of shape (samples,)."""


class MemorySink:
    """An `AudioSink` that keeps the samples in memory."""

    def __init__(self) -> None:
        self._blocks: list[Array] = []

    def write(self, samples: Array) -> None:
        self._blocks.append(samples)

    def get_samples(self) -> Array:
        """Return everything that was written, with shape (samples,)."""
        return np.concatenate(self._blocks)


class ChunkResampler:
    """Resamples chunks from `input_rate` to `output_rate`, both in Hz, with one filter state for each utterance."""

    def __init__(self, input_rate: int, output_rate: int) -> None:
        self._input_rate = input_rate
        self._output_rate = output_rate
        self._open_utterances: dict[int, tuple[soxr.ResampleStream, int]] = {}

    def process(self, chunks: list[AudioChunk]) -> list[AudioChunk]:
        """Return one resampled chunk for each of `chunks`."""
        return chunks if self._input_rate == self._output_rate else [self._resample(chunk) for chunk in chunks]

    def _resample(self, chunk: AudioChunk) -> AudioChunk:
        if chunk.source.id in self._open_utterances:
            resampler, first_sample = self._open_utterances.pop(chunk.source.id)
        else:
            resampler = soxr.ResampleStream(self._input_rate, self._output_rate, 1)
            first_sample = round(chunk.first_sample * self._output_rate / self._input_rate)
        samples = resampler.resample_chunk(np.ascontiguousarray(chunk.samples), chunk.end_of_utterance)
        if not chunk.end_of_utterance:
            self._open_utterances[chunk.source.id] = resampler, first_sample + len(samples)
        return replace(chunk, first_sample=first_sample, samples=samples)


class SourceTimeline[SinkT: AudioSink]:
    """The buffered output of one source into `sink`, whose first utterance starts at `first_active_sample`."""

    def __init__(self, sink: SinkT, first_active_sample: int) -> None:
        self.sink = sink
        self.first_active_sample = first_active_sample
        self.sample_count = 0
        self._buffer: list[Array] = []

    def write(self, samples: Array) -> None:
        """Append `samples`, of shape (samples,)."""
        self._buffer.append(samples)
        self.sample_count += len(samples)
        if len(self._buffer) >= _MAX_BUFFERED_CHUNK_COUNT or len(samples) > _MAX_SHORT_CHUNK_SAMPLES:
            self.flush()

    def pad_to(self, sample_count: int) -> None:
        """Append silence until the timeline has `sample_count` samples."""
        while self.sample_count < sample_count:
            self.write(_SILENCE[: sample_count - self.sample_count])

    def flush(self) -> None:
        """Write the buffered samples to `sink`."""
        if self._buffer:
            self.sink.write(np.concatenate(self._buffer))
            self._buffer.clear()


class TimelineWriter[SinkT: AudioSink]:
    """Writes each source to a sink of its own, aligned with the recording and as long as it.

    Args:
        chunk_rate: The sample rate of the chunks in Hz.
        output_rate: The sample rate of the recording and of the sinks in Hz.
        open_sink: Returns a new sink for a source id.
    """

    def __init__(self, chunk_rate: int, output_rate: int, open_sink: Callable[[int], SinkT]) -> None:
        self._resampler = ChunkResampler(chunk_rate, output_rate)
        self._open_sink = open_sink
        self._energies = SourceEnergies()
        self._timelines: dict[int, SourceTimeline[SinkT]] = {}

    def write(self, chunks: list[AudioChunk], input_sample_count: int) -> None:
        """Write `chunks`, truncated at `input_sample_count`, which resampling may exceed by a few samples."""
        chunks = self._resampler.process(chunks)
        self._energies.add_chunks(chunks)
        for chunk in chunks:
            source_id, first_sample = chunk.source.id, min(chunk.first_sample, input_sample_count)
            if source_id not in self._timelines:
                self._timelines[source_id] = SourceTimeline(self._open_sink(source_id), first_sample)
            timeline = self._timelines[source_id]
            timeline.pad_to(first_sample)
            timeline.write(chunk.samples[: input_sample_count - timeline.sample_count])

    def finish(self, sample_count: int) -> list[tuple[EnergyAccumulator, SourceTimeline[SinkT]]]:
        """Pad every source to `sample_count` samples, and return those that are not silent, strongest first."""
        for timeline in self._timelines.values():
            timeline.pad_to(sample_count)
            timeline.flush()
        return [(source, self._timelines[source.id]) for source in self._energies.rank_sources() if source.energy]
