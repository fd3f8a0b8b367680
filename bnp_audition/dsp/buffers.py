"""Stream buffers whose output does not depend on the block sizes of the input."""

from __future__ import annotations

from collections import deque

import numpy as np

from bnp_audition.utils.array_types import Array, Audio


class BlockAligner:
    """Outputs audio in multiples of `step` samples, and buffers the remainder for the next block."""

    def __init__(self, step: int) -> None:
        self.alignment_length = step
        self._remainder: Audio | None = None

    def process(self, block: Audio) -> Audio:
        """Append `block`, of shape (samples, channels), and return the longest available multiple of `step`."""
        audio = block if self._remainder is None else np.concatenate([self._remainder, block])
        aligned_length = len(audio) - len(audio) % self.alignment_length
        self._remainder = audio[aligned_length:].copy() if aligned_length < len(audio) else None
        return audio[:aligned_length]


class WindowBuffer:
    """Groups frames into consecutive windows of `window_length` frames.

    A window is released only when another half window is buffered. The last window therefore has 0.5 to 1.5 times
    `window_length` frames, unless the entire stream is shorter.
    """

    def __init__(self, window_length: int) -> None:
        self._window_length = window_length
        self._pending_frames: list[Array] = []
        self._pending_count = 0

    def process(self, frames: Array) -> list[Array]:
        """Append `frames`, of shape (frames, ...), and return the released windows, each (window_length, ...)."""
        self._pending_frames.append(frames)
        self._pending_count += len(frames)
        window_count = max(self._pending_count - self._window_length // 2, 0) // self._window_length
        if not window_count:
            return []
        boundaries = self._window_length * np.arange(1, window_count + 1)
        *windows, remainder = np.split(np.concatenate(self._pending_frames), boundaries)
        self._pending_frames = [remainder.copy()]
        self._pending_count = len(remainder)
        return windows

    def flush(self, frames: Array) -> list[Array]:
        """Append the stream's last `frames`, of shape (frames, ...), and return all remaining windows."""
        windows = self.process(frames)
        last_window = np.concatenate(self._pending_frames)
        self._pending_frames = []
        self._pending_count = 0
        return [*windows, last_window]


class AudioQueue:
    """A first-in, first-out queue of float32 audio with `channel_count` channels. `len` counts its samples."""

    def __init__(self, channel_count: int) -> None:
        self._blocks: deque[Audio] = deque()
        self._empty_block = np.zeros((0, channel_count), np.float32)
        self._sample_count = 0

    def __len__(self) -> int:
        return self._sample_count

    def append_block(self, block: Audio) -> None:
        """Append a copy of `block`, of shape (samples, channels)."""
        self._blocks.append(np.array(block, np.float32))
        self._sample_count += len(block)

    def pop_samples(self, sample_count: int) -> Audio:
        """Remove and return the oldest `sample_count` samples, or all samples if the queue has fewer."""
        segments = []
        remaining_count = sample_count
        while remaining_count and self._blocks:
            block = self._blocks.popleft()
            segment = block[:remaining_count]
            if len(block) > remaining_count:
                self._blocks.appendleft(block[remaining_count:])
            segments.append(segment)
            remaining_count -= len(segment)
            self._sample_count -= len(segment)
        return segments[0] if len(segments) == 1 else np.concatenate([self._empty_block, *segments])
