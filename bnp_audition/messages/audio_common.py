"""Decoding of `audio_common_msgs` audio.

Two incompatible ROS packages have that name, one by ros-drivers and one by mgonzs13. Their fields distinguish them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bnp_audition.errors import InputError
from bnp_audition.messages.conversion import check_audio_format, deinterleave_samples
from bnp_audition.utils.array_types import Array, Audio

# The message definitions of both packages, for bags that do not embed them.
ROS_DRIVERS_DEFINITIONS = {
    "AudioData": "uint8[] data",
    "AudioDataStamped": "std_msgs/Header header\nAudioData audio",
    "AudioInfo": "uint8 channels\nuint32 sample_rate\nstring sample_format\nuint32 bitrate\nstring coding_format",
}
MGONZS13_DEFINITIONS = {
    "AudioData": "float32[] float32_data\nint32[] int32_data\nint16[] int16_data\nint8[] int8_data\nuint8[] uint8_data",
    "AudioInfo": "int32 format\nint32 channels\nint32 rate\nint32 chunk",
    "Audio": "AudioData audio_data\nAudioInfo info",
    "AudioStamped": "std_msgs/Header header\nAudio audio",
}

MGONZS13_AUDIO_TYPE = "audio_common_msgs/msg/AudioStamped"
ROS_DRIVERS_AUDIO_TYPES = ["audio_common_msgs/msg/AudioDataStamped", "audio_common_msgs/msg/AudioData"]
AUDIO_TYPES = [MGONZS13_AUDIO_TYPE, *ROS_DRIVERS_AUDIO_TYPES]
"""The supported audio message types, in order of preference."""
AUDIO_INFO_TYPE = "audio_common_msgs/msg/AudioInfo"

_DEFAULT_SAMPLE_FORMAT = "S16LE"
_DTYPE_BY_PORTAUDIO_FORMAT = {1: "float32", 2: "int32", 8: "int16", 16: "int8", 32: "uint8"}
_DTYPE_BY_GSTREAMER_FORMAT = {
    "S16LE": "<i2",
    "S16BE": ">i2",
    "S32LE": "<i4",
    "S32BE": ">i4",
    "U16LE": "<u2",
    "U16BE": ">u2",
    "F32LE": "<f4",
    "F32BE": ">f4",
    "F64LE": "<f8",
    "F64BE": ">f8",
    "S8": "i1",
    "U8": "u1",
    "S24LE": "V3",
    "S24_32LE": "<i4",
}


class MissingFormatError(InputError):
    """A message contains raw bytes of unknown format. The caller appends the option that specifies the format."""


@dataclass(frozen=True)
class AudioFormat:
    """The format of the raw bytes in ros-drivers' audio messages.

    Attributes:
        rate: Sample rate in Hz.
        channel_count: Number of interleaved channels.
        sample_format: GStreamer's name for the sample format.
    """

    rate: int
    channel_count: int
    sample_format: str = _DEFAULT_SAMPLE_FORMAT

    def __post_init__(self) -> None:
        check_audio_format(self.rate, self.channel_count)
        if self.sample_format not in _DTYPE_BY_GSTREAMER_FORMAT:
            raise InputError(
                f"The sample format {self.sample_format!r} is not supported; "
                f"use one of {', '.join(_DTYPE_BY_GSTREAMER_FORMAT)}."
            )

    @classmethod
    def from_text(cls, text: str) -> AudioFormat:
        """Parse `text` of the form `RATE,CHANNELS[,SAMPLE_FORMAT]`, such as "16000,6,S16LE"."""
        fields = text.replace(" ", "").upper().split(",")
        if len(fields) < 2 or not (fields[0].isdecimal() and fields[1].isdecimal()):
            raise InputError(
                f"The audio format {text!r} is invalid; give the sample rate, channel count and sample format, "
                "such as 16000,6,S16LE."
            )
        sample_format = fields[2] if len(fields) > 2 else ""
        return cls(int(fields[0]), int(fields[1]), sample_format or _DEFAULT_SAMPLE_FORMAT)

    @classmethod
    def from_info(cls, info: Any) -> AudioFormat:
        """Return the format that `info`, a ros-drivers `AudioInfo` message, specifies. Reject compressed audio."""
        if info.coding_format.lower() not in ("wave", "wav", "pcm", ""):
            raise InputError(
                f"The audio has coding_format {info.coding_format!r}, which loses the phase between channels; "
                "capture it with format:=wave."
            )
        return cls(info.sample_rate, info.channels, info.sample_format.upper() or _DEFAULT_SAMPLE_FORMAT)


def decode_audio(message: Any, audio_format: AudioFormat | None) -> tuple[Audio, int]:
    """Decode `message`, whose type is one of `AUDIO_TYPES`. Only ros-drivers' types need `audio_format`.

    Returns:
        Float32 audio of shape (samples, channels) with full scale ±1, and its sample rate in Hz.

    Raises:
        MissingFormatError: Neither `message` nor `audio_format` specifies the format.
    """
    payload = getattr(message, "audio", message)
    if hasattr(payload, "info"):
        return _decode_mgonzs13_audio(payload), payload.info.rate
    if audio_format is None or not hasattr(payload, "data"):
        raise MissingFormatError("The audio messages do not specify their sample rate, channel count and sample format")
    return _decode_raw_bytes(np.asarray(payload.data, np.uint8), audio_format), audio_format.rate


def convert_to_int16(samples: Array) -> Array:
    """Return `samples`, of any shape and with full scale ±1, as clipped little-endian 16-bit integers."""
    return np.rint(samples.clip(-1, 32767 / 32768) * 32768).astype("<i2")


def _decode_mgonzs13_audio(payload: Any) -> Audio:
    info = payload.info
    dtype_name = _DTYPE_BY_PORTAUDIO_FORMAT.get(info.format)
    if dtype_name is None:
        raise InputError(f"The PortAudio sample format {info.format} is not supported; capture int16 or float32.")
    values = np.asarray(getattr(payload.audio_data, f"{dtype_name}_data"), dtype_name)
    return _convert_to_float32(deinterleave_samples(values, info.rate, info.channels))


def _decode_raw_bytes(raw_bytes: Array, audio_format: AudioFormat) -> Audio:
    dtype = np.dtype(_DTYPE_BY_GSTREAMER_FORMAT[audio_format.sample_format])
    if len(raw_bytes) % dtype.itemsize:
        raise InputError(
            f"An audio message has {len(raw_bytes)} bytes, expected a multiple of {dtype.itemsize} "
            f"for {audio_format.sample_format}; check the audio format."
        )
    if audio_format.sample_format.startswith("S24"):
        # The three bytes become the most significant bytes of an int32, which preserves the sign.
        raw_bytes = np.pad(raw_bytes.reshape(-1, dtype.itemsize)[:, :3], ((0, 0), (1, 0))).ravel()
        dtype = np.dtype("<i4")
    values = np.frombuffer(raw_bytes.tobytes(), dtype)
    return _convert_to_float32(deinterleave_samples(values, audio_format.rate, audio_format.channel_count))


def _convert_to_float32(values: Array) -> Audio:
    """Return `values` as float32, with integers normalized to full scale ±1."""
    with np.errstate(over="ignore", invalid="ignore"):  # `check_samples` reports non-finite samples later
        audio = values.astype(np.float32)
    if values.dtype.kind == "f":
        return audio
    audio /= np.float32(2 ** (8 * values.itemsize - 1))
    return audio - np.float32(1) if values.dtype.kind == "u" else audio
