"""The policy for lost, late and duplicate audio blocks and for stream restarts, shared by nodes and the bag reader."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bnp_audition.messages.conversion import NS_PER_S
from bnp_audition.utils.array_types import Audio

MAX_FILLED_GAP_S = 5.0
"""The longest gap that is filled with silence. A longer gap starts a new stream."""
_RESTART_BLOCK_COUNT = 3  # this many contiguous late blocks indicate a seek or a restart; fewer are dropped
_MAX_STAMP_JITTER_NS = NS_PER_S // 2  # a stamp that decreases by more than this indicates a restart


@dataclass(frozen=True, eq=False)
class AudioBlock:
    """A block of audio and its position in a stream.

    Attributes:
        stamp_ns: Time of the first sample in nanoseconds.
        rate: Sample rate in Hz.
        first_sample: Index of the first sample in the stream.
        audio: Samples, of shape (samples, channels).
        last: Whether the stream ends with this block.
        starts_stream: Whether this block does not continue the previous one. `GapFiller` sets it.
        skipped_sample_count: Length of the gap before this block, if that gap was too long to fill; otherwise 0.
            `GapFiller` sets it, together with `starts_stream`.
    """

    stamp_ns: int
    rate: int
    first_sample: int
    audio: Audio
    last: bool = False
    starts_stream: bool = False
    skipped_sample_count: int = 0

    @property
    def end(self) -> int:
        """The stream index that follows the block's last sample."""
        return self.first_sample + len(self.audio)

    def get_stamp_ns(self, sample: int) -> int:
        """Return the time in nanoseconds of the stream index `sample`, which may lie outside the block."""
        return self.stamp_ns + (sample - self.first_sample) * NS_PER_S // self.rate

    def has_same_format(self, other: AudioBlock) -> bool:
        """Return whether `other` has the same sample rate and channel count."""
        return (self.rate, self.audio.shape[1]) == (other.rate, other.audio.shape[1])


class GapFiller:
    """Converts received blocks into streams of contiguous blocks.

    A gap of up to `MAX_FILLED_GAP_S` is filled with silence, and late or duplicate samples are dropped. A new stream
    starts after a longer gap, a `last` block, a format change, a stamp that goes backward, or a seek.

    Attributes:
        lost_s: Total duration of all gaps, filled or skipped, in seconds.
        dropped_block_count: Number of late or duplicate blocks that were dropped.
        restart_count: Number of streams that started before the previous stream had its `last` block.
    """

    def __init__(self) -> None:
        self.lost_s = 0.0
        self.dropped_block_count = 0
        self.restart_count = 0
        self._previous_block: AudioBlock | None = None  # the most recent output block
        self._late_blocks: list[AudioBlock] = []  # contiguous; buffered because they may start a new stream
        self._unindexed_stamp_ns: int | None = None  # stamp of the previous input block, if its first_sample was 0

    def process(self, block: AudioBlock) -> list[AudioBlock]:
        """Return the blocks, possibly none, that are ready after receiving `block`.

        Each returned block either begins at the `end` of the one before it or has `starts_stream` set.
        """
        block = self._infer_first_sample(block)
        previous = self._previous_block
        if previous is None or previous.last or not block.has_same_format(previous):
            return self._start_stream([block])
        if block.first_sample < previous.end and block.end <= previous.end:
            return self._handle_late_block(block, previous)

        self._drop_late_blocks()
        gap_length = max(block.first_sample - previous.end, 0)
        overlap_length = max(previous.end - block.first_sample, 0)
        self.lost_s += gap_length / block.rate
        if block.stamp_ns < previous.stamp_ns - _MAX_STAMP_JITTER_NS:
            return self._start_stream([block])
        if gap_length > MAX_FILLED_GAP_S * block.rate:
            return self._start_stream([replace(block, skipped_sample_count=gap_length)])
        if gap_length or overlap_length:
            silence = np.zeros((gap_length, block.audio.shape[1]), np.float32)
            audio = np.concatenate([silence, block.audio[overlap_length:]])
            block = replace(block, stamp_ns=block.get_stamp_ns(previous.end), first_sample=previous.end, audio=audio)
        self._previous_block = block
        return [block]

    def _infer_first_sample(self, block: AudioBlock) -> AudioBlock:
        """Index the blocks of a publisher that leaves `first_sample` at 0, assuming that none is lost."""
        previous = self._previous_block
        previous_stamp_ns = self._unindexed_stamp_ns
        self._unindexed_stamp_ns = block.stamp_ns if block.first_sample == 0 else None
        if block.first_sample != 0 or previous_stamp_ns is None or previous is None or previous.last:
            return block
        is_duplicate = block.stamp_ns == previous_stamp_ns and np.array_equal(block.audio, previous.audio)
        return block if is_duplicate else replace(block, first_sample=previous.end)

    def _handle_late_block(self, block: AudioBlock, previous: AudioBlock) -> list[AudioBlock]:
        """Buffer a block that has no samples after `previous`, and start a new stream if enough are contiguous."""
        if self._late_blocks and block.first_sample != self._late_blocks[-1].end:
            self._drop_late_blocks()
        self._late_blocks.append(block)
        if len(self._late_blocks) == _RESTART_BLOCK_COUNT:
            return self._start_stream(self._late_blocks)
        if block.last:  # its samples are dropped, but it still ends the stream
            self._previous_block = AudioBlock(
                previous.get_stamp_ns(previous.end), previous.rate, previous.end, previous.audio[:0], last=True
            )
            return [self._previous_block]
        return []

    def _drop_late_blocks(self) -> None:
        self.dropped_block_count += len(self._late_blocks)
        self._late_blocks = []

    def _start_stream(self, blocks: list[AudioBlock]) -> list[AudioBlock]:
        if self._previous_block is not None and not self._previous_block.last:
            self.restart_count += 1
        self._previous_block = blocks[-1]
        self._late_blocks = []
        return [replace(blocks[0], starts_stream=True), *blocks[1:]]
