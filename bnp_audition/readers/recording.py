"""The `Recording` type, which is read in blocks so that memory use does not depend on its length."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from bnp_audition.arrays.geometry import validate_sample_rate
from bnp_audition.errors import InputError
from bnp_audition.messages.conversion import DEFAULT_FRAME_ID, MAX_CHANNEL_COUNT
from bnp_audition.utils.array_types import Array, Audio

_MAX_SAMPLE_MAGNITUDE = 1e12  # well above floats that are scaled like 32-bit integers, and far below overflow


def validate_samples(block: Audio, name: str, start_s: float, rate: int) -> None:
    """Raise `InputError` if a sample is NaN, infinite or out of range.

    Args:
        block: Audio of shape (samples, channels).
        name: The name of the audio in the error message.
        start_s: Time of the block's first sample in seconds.
        rate: Sample rate in Hz.
    """
    if block.size and not -_MAX_SAMPLE_MAGNITUDE < block.min() <= block.max() < _MAX_SAMPLE_MAGNITUDE:
        invalid_index = np.argmin((abs(block) < _MAX_SAMPLE_MAGNITUDE).all(axis=1))
        raise InputError(
            f"{name} has a sample at {start_s + invalid_index / rate:.3f} s that is NaN, infinite or beyond "
            f"±{_MAX_SAMPLE_MAGNITUDE:g}; replace such samples with zeros, or record it again."
        )


@dataclass(frozen=True)
class Recording:
    """Multichannel audio that can be read any number of times.

    Attributes:
        name: The path of the recording, or a description for error messages.
        rate: Sample rate in Hz.
        channel_count: Number of channels.
        sample_count: Number of samples. For a compressed file or a bag, it may be an estimate.
        read_blocks: Takes a size in samples, and yields all channels from the start as unvalidated float32 blocks of
            shape (samples, channels). The last block may be shorter.
        poses: A bag's odometry, shaped like the result of `read_odometry`.
        start_ns: Stamp of the first sample in nanoseconds; 0 except for a bag.
        frame_id: The name of the array's coordinate frame.
    """

    name: str
    rate: int
    channel_count: int
    sample_count: int
    read_blocks: Callable[[int], Iterator[Audio]]
    poses: Array | None = None
    start_ns: int = 0
    frame_id: str = DEFAULT_FRAME_ID

    def read_validated_blocks(
        self, block_size: int, select_channels: Callable[[Audio], Audio] = np.asarray
    ) -> Iterator[Audio]:
        """Yield blocks of `block_size` samples, each passed through `select_channels` and then validated."""
        for block_index, block in enumerate(map(select_channels, self.read_blocks(block_size))):
            validate_samples(block, self.name, block_index * block_size / self.rate, self.rate)
            yield block


def open_samples(audio: Array, rate: int | None) -> Recording:
    """Return a recording of `audio`, of shape (samples, channels) or (samples,), at `rate` Hz.

    Samples of type int16 and int32 are normalized to full scale ±1.
    """
    if rate is None:
        raise InputError("An array of samples needs a sample rate, but rate=None; pass `rate`.")
    validate_sample_rate(rate)
    if audio.ndim == 1:
        audio = audio[:, None]
    if audio.ndim != 2 or audio.dtype.kind not in "fi" or audio.shape[1] > MAX_CHANNEL_COUNT:
        raise InputError(
            f"The audio is {audio.dtype} of shape {audio.shape}; pass real numbers shaped (samples, channels)."
        )
    scale = np.float32(-1 / np.iinfo(audio.dtype).min if audio.dtype in (np.int16, np.int32) else 1)

    def read_blocks(block_size: int) -> Iterator[Audio]:
        for start in range(0, len(audio), block_size):
            with np.errstate(over="ignore"):  # `validate_samples` reports an overflow later
                block = np.multiply(audio[start : start + block_size], scale, dtype=np.float32)
            yield block

    return Recording("The audio", int(rate), audio.shape[1], len(audio), read_blocks)


def open_sound_file(path: Path) -> Recording:
    """Return a recording of the file at `path`, in any format that libsndfile reads."""

    def read_blocks(block_size: int) -> Iterator[Audio]:
        with _open_with_libsndfile(path) as sound_file:
            while len(block := sound_file.read(block_size, "float32", always_2d=True)):
                yield block

    with _open_with_libsndfile(path) as sound_file:
        return Recording(str(path), sound_file.samplerate, sound_file.channels, sound_file.frames, read_blocks)


@contextmanager
def _open_with_libsndfile(path: Path) -> Iterator[soundfile.SoundFile]:
    """Open `path` for reading. I/O and decoding errors raised while it is open are converted to `InputError`."""
    try:
        if path.is_fifo():
            raise InputError(f"{path} is a pipe, which cannot be read twice; save the audio to a file.")
        with path.open("rb") as file:
            if not file.peek(1):
                raise InputError(f"{path} is empty; record it again.")
            descriptor = os.dup(file.fileno())  # libsndfile closes the descriptor, even when it fails
        os.lseek(descriptor, 0, os.SEEK_SET)
        with soundfile.SoundFile(descriptor) as sound_file:
            yield sound_file
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from error
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise InputError(
            f"{path} cannot be read as audio ({reason}); give a valid WAV or FLAC file, or a bag."
        ) from error
