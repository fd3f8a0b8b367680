"""The input stream of an open capture device."""

from __future__ import annotations

import queue
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray, validate_sample_rate
from bnp_audition.capture.devices import find_device
from bnp_audition.errors import InputError
from bnp_audition.messages.timing import get_block_size
from bnp_audition.utils.array_types import Audio
from bnp_audition.utils.optional_imports import import_optional

_MAX_QUEUED_BLOCKS = 64  # further blocks are dropped, and reported as an overrun
_INPUT_LATENCY_S = 0.128  # the buffer length requested from PortAudio
_READ_TIMEOUT_S = 1.5  # a device that delivers no block for this long is considered disconnected


class CapturedBlock(NamedTuple):
    """One block from a capture device.

    Attributes:
        audio: Float32 samples, of shape (samples, channels).
        arrival_ns: Arrival time on the monotonic clock, in nanoseconds.
        overrun: Whether audio was lost before this block.
    """

    audio: Audio
    arrival_ns: int
    overrun: bool


class CaptureStream:
    """A running input stream, and a context manager that closes it. PortAudio converts the native samples to float32.

    Args:
        device_name: The name of the device, or a substring that is unique to it.
        array: The microphone array, which determines the channel count.
        rate: Sample rate in Hz. None or 0 selects the array's rate, or else the device's default.
        block_s: Block duration in seconds. 0 selects the default of `get_block_size`.
    """

    def __init__(self, device_name: str, array: MicrophoneArray, rate: int | None = None, block_s: float = 0.0) -> None:
        sounddevice = import_optional("sounddevice")
        self.device = find_device(device_name)
        self.rate = rate or array.sample_rate or self.device.default_rate
        self.channel_count = array.capture_channel_count
        validate_sample_rate(self.rate)
        self._block_size = get_block_size(self.rate, block_s)
        self._queue: queue.Queue[CapturedBlock] = queue.Queue(_MAX_QUEUED_BLOCKS)
        self._queue_overflowed = False
        try:
            self._stream = sounddevice.InputStream(
                samplerate=self.rate,
                blocksize=self._block_size,
                device=self.device.index,
                channels=self.channel_count,
                dtype="float32",
                latency=_INPUT_LATENCY_S,
                callback=self._enqueue_block,
            )
            self._stream.start()
        except sounddevice.PortAudioError as error:
            if array.device_channels and self.device.max_channel_count <= 2:
                remedy = f"flash its {self.channel_count}-channel firmware"
            else:
                remedy = "choose an array and a sample rate that it supports"
            raise InputError(
                f"Device {self.device.name!r} cannot capture {self.channel_count} channels at {self.rate} Hz "
                f"({error.args[0]}) and supports {self.device.describe_formats()}; {remedy}."
            ) from error

    def __enter__(self) -> CaptureStream:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    def read_blocks(self) -> Iterator[CapturedBlock]:
        """Yield blocks as they arrive, indefinitely. Raise `InputError` if the device stops delivering them."""
        while True:
            try:
                yield self._queue.get(timeout=_READ_TIMEOUT_S)
            except queue.Empty:
                raise InputError(
                    f"Device {self.device.name!r} has delivered no audio for {_READ_TIMEOUT_S} s; check its cable."
                ) from None

    def record_audio(self, duration_s: float) -> Audio:
        """Return the next `duration_s` seconds, rounded to whole blocks, with shape (samples, channels)."""
        block_count = max(round(duration_s * self.rate / self._block_size), 1)
        blocks = self.read_blocks()
        return np.concatenate([next(blocks).audio for _ in range(block_count)])

    def _enqueue_block(self, audio: Audio, sample_count: int, time_info: Any, status: Any) -> None:
        """Queue a copy of `audio`. PortAudio calls this on its own thread, so it must not block."""
        overrun = self._queue_overflowed or status.input_overflow
        try:
            self._queue.put_nowait(CapturedBlock(audio.copy(), time.monotonic_ns(), overrun))
            self._queue_overflowed = False
        except queue.Full:
            self._queue_overflowed = True
