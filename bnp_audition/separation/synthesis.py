"""Synthesis of each source's audio from its separated STFT frames."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bnp_audition.datatypes import AudioChunk, TrackedSource
from bnp_audition.dsp.stft import Framing, StreamingIstft
from bnp_audition.utils.array_types import Array, Audio


@dataclass
class _OpenUtterance:
    source: TrackedSource
    index: int
    istft: StreamingIstft
    next_sample: int
    """The input sample at which the next output of `istft` starts. It is negative for the first frames."""


class SourceSynthesizer:
    """Runs one inverse STFT for each open utterance, and numbers each source's utterances from 0.

    `framing` describes the STFT that the frames came from. The first and the last frames extend beyond the input, so
    every method takes `input_sample_count`, the length of the input so far, and clips its chunks to that length.
    """

    def __init__(self, framing: Framing) -> None:
        self._framing = framing
        self._open_utterances: dict[int, _OpenUtterance] = {}
        self._utterance_counts: Counter[int] = Counter()

    @property
    def open_source_ids(self) -> list[int]:
        """The ids of the sources that have an open utterance, in the order in which the utterances started."""
        return list(self._open_utterances)

    def synthesize_chunk(
        self, source: TrackedSource, first_frame: int, frames: Array, input_sample_count: int
    ) -> AudioChunk:
        """Continue the open utterance of `source`, or start one.

        Args:
            source: The source, with the direction that the chunk reports.
            first_frame: The index of `frames[0]` in the input's STFT. Only a new utterance uses it; an open one
                continues without a gap.
            frames: The source's complex spectra, of shape (frames, bins).
            input_sample_count: The length of the input so far, in samples.

        Returns:
            The samples that `frames` complete: one hop for each frame, before clipping.
        """
        if source.id not in self._open_utterances:
            first_sample = first_frame * self._framing.hop_length - self._framing.overlap_length
            self._open_utterances[source.id] = _OpenUtterance(
                source, self._utterance_counts[source.id], StreamingIstft(self._framing, 1), first_sample
            )
            self._utterance_counts[source.id] += 1
        utterance = self._open_utterances[source.id]
        utterance.source = source
        audio = utterance.istft.process(frames[..., None])
        return _make_chunk(utterance, audio, input_sample_count, end_of_utterance=False)

    def end_utterances(self, source_ids: Iterable[int], input_sample_count: int) -> list[AudioChunk]:
        """End the open utterance of each of `source_ids`, and return its last chunk, the overlap-add tail."""
        chunks = []
        for source_id in source_ids:
            utterance = self._open_utterances.pop(source_id)
            chunks.append(_make_chunk(utterance, utterance.istft.flush(), input_sample_count, end_of_utterance=True))
        return chunks

    def flush(self, input_sample_count: int) -> list[AudioChunk]:
        """End all open utterances, and return their last chunks. The synthesizer remains usable."""
        return self.end_utterances(self.open_source_ids, input_sample_count)


def _make_chunk(
    utterance: _OpenUtterance, audio: Audio, input_sample_count: int, *, end_of_utterance: bool
) -> AudioChunk:
    """Advance `utterance` by `audio`, of shape (samples, 1), and return the part that lies within the input."""
    start = utterance.next_sample
    utterance.next_sample += len(audio)
    samples = audio[max(-start, 0) : max(input_sample_count - start, 0), 0]
    first_sample = min(max(start, 0), input_sample_count)
    return AudioChunk(utterance.source, utterance.index, first_sample, samples, end_of_utterance)


def extend_to_full_band(band_frames: Array, mask: Array, reference_frames: Array, band: slice) -> Array:
    """Extend a source's spectra from the modeled band to all bins.

    The bins above the band are those of the reference microphone, scaled by the mean mask of the band's top octave.

    Args:
        band_frames: The source's complex spectra in the band, of shape (frames, band bins).
        mask: The source's mask, of shape (frames, band bins).
        reference_frames: The reference microphone's complex spectra, of shape (frames, all bins).
        band: The indices of the modeled bins.

    Returns:
        Complex spectra of shape (frames, all bins).
    """
    frames = np.empty(reference_frames.shape, np.complex64)
    frames[:, : band.start] = 0  # a DC offset belongs to no source
    frames[:, band] = band_frames
    if reference_frames.shape[1] > band.stop + 1:
        top_octave_mask = mask[:, mask.shape[1] // 2 :].mean(axis=1, keepdims=True)
        frames[:, band.stop :] = reference_frames[:, band.stop :] * top_octave_mask
    else:  # only the Nyquist bin remains, and its energy is negligible
        frames[:, band.stop :] = 0
    return frames
