"""The entry point that opens a sound file, a bag or an array of samples as a recording."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from bnp_audition.arrays.geometry import validate_sample_rate
from bnp_audition.errors import InputError
from bnp_audition.messages.audio_common import AudioFormat
from bnp_audition.messages.conversion import MAX_CHANNEL_COUNT
from bnp_audition.readers.bag import is_bag, open_bag
from bnp_audition.readers.recording import Recording, open_samples, open_sound_file
from bnp_audition.utils.array_types import Array

type RecordingSource = Recording | str | os.PathLike[str] | Array


def open_recording(
    source: RecordingSource, rate: int | None = None, *, topic: str | None = None, audio_format: str | None = None
) -> Recording:
    """Open and validate a recording.

    Args:
        source: The path of a sound file that soundfile reads or of a bag, audio of shape (samples, channels), or a
            recording that is already open.
        rate: Sample rate in Hz. It is required for an array of samples; any other `source` must match it.
        topic: The audio topic, for a bag that has several.
        audio_format: The sample rate, channel count and sample format, such as "16000,6,S16LE", for a bag that does
            not specify them.

    Returns:
        A recording that can be read in blocks any number of times.
    """
    if isinstance(source, Recording):
        recording = source
    elif not isinstance(source, str | os.PathLike):
        recording = open_samples(np.asarray(source), rate)
    elif is_bag(Path(source)):
        recording = open_bag(Path(source), topic, AudioFormat.from_text(audio_format) if audio_format else None)
    else:
        recording = open_sound_file(Path(source))
    if rate not in (None, recording.rate):
        raise InputError(f"{recording.name} has a sample rate of {recording.rate} Hz, but rate={rate}; omit `rate`.")
    validate_sample_rate(recording.rate)
    if recording.channel_count > MAX_CHANNEL_COUNT:
        raise InputError(f"{recording.name} has {recording.channel_count} channels; keep at most {MAX_CHANNEL_COUNT}.")
    if not recording.sample_count:
        raise InputError(f"{recording.name} contains no samples; record it again.")
    return recording
