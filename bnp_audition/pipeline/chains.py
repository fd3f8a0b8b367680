"""Stages that consist of two others in series."""

from __future__ import annotations

from typing import Protocol

from bnp_audition.datatypes import AudioChunk
from bnp_audition.dsp.stft import SpectralFilter
from bnp_audition.pipeline.channel_monitor import MonitoredTracker
from bnp_audition.pipeline.synchronizer import OnlineSeparator
from bnp_audition.utils.array_types import Audio


class Separator(Protocol):
    """A stage that turns the microphones' audio into each source's audio."""

    def process(self, block: Audio) -> list[AudioChunk]:
        """Return the chunks that `block`, of shape (samples, channels), completes."""

    def flush(self) -> list[AudioChunk]:
        """Return the remaining chunks at the end of the input."""


class DereverberatingSeparator:
    """A `Separator` that passes the audio through `dereverberator` and then through `separator`."""

    def __init__(self, dereverberator: SpectralFilter, separator: Separator) -> None:
        self._dereverberator = dereverberator
        self._separator = separator

    def process(self, block: Audio) -> list[AudioChunk]:
        return self._separator.process(self._dereverberator.process(block))

    def flush(self) -> list[AudioChunk]:
        return self._separator.process(self._dereverberator.flush()) + self._separator.flush()


class TrackingSeparator:
    """A `Separator` that connects `tracker` to `separator`, as the topic `sources` connects their nodes.

    Its blocks hold the microphones, and then the playback channel if the tracker takes one.
    """

    def __init__(self, tracker: MonitoredTracker, separator: OnlineSeparator) -> None:
        self._tracker = tracker
        self._separator = separator

    def process(self, block: Audio) -> list[AudioChunk]:
        return self._separator.process(block[:, : self._tracker.microphone_count], self._tracker.process(block))

    def flush(self) -> list[AudioChunk]:
        return self._separator.process(None, self._tracker.flush()) + self._separator.flush()
