"""Selection of the microphone channels and the playback channel from a device's channels."""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.utils.array_types import Audio

_MIN_BLOCK_LENGTH = 256  # samples that are needed to compare the channels' levels
_SILENT_AMPLITUDE_RATIO = 0.1  # a channel is silent below this fraction of the quietest microphone's amplitude


class ChannelSelector:
    """Selects the channels of one stream: the microphones, optionally followed by the playback channel.

    Args:
        array: The array, which defines the channel map.
        channel_count: The number of channels in the stream.
        microphones: The indices of the microphones to select, in output order. By default all are selected.
        has_playback: Whether to append the playback channel, if the stream has one.

    Attributes:
        channels: The input channel of each output channel.
        has_playback: Whether the last output channel is the playback channel.
    """

    def __init__(
        self,
        array: MicrophoneArray,
        channel_count: int,
        microphones: list[int] | None = None,
        *,
        playback: bool = False,
    ) -> None:
        microphone_channels = array.get_microphone_channels(channel_count)
        playback_channels = array.get_playback_channels(channel_count) if playback else []
        self.has_playback = bool(playback_channels)
        self.channels = [microphone_channels[index] for index in microphones or range(len(array))] + playback_channels
        self._other_channels = [channel for channel in range(channel_count) if channel not in microphone_channels]
        self._is_shift_unknown = array.channels_rotate and bool(self._other_channels)

    def process(self, block: Audio) -> Audio:
        """Return the selected channels of `block`, which has shape (samples, channel_count)."""
        if self._is_shift_unknown and len(block) >= _MIN_BLOCK_LENGTH:
            self._detect_channel_shift(block)
        return block if self.channels == list(range(block.shape[1])) else block[:, self.channels]

    def _detect_channel_shift(self, block: Audio) -> None:
        """Apply the device's cyclic channel shift to `channels`, if `block` reveals it.

        The channels without a microphone are silent while nothing is played, which identifies their indices.
        """
        channel_count = block.shape[1]
        amplitudes = block.std(axis=0)
        for shift in range(channel_count):
            other_channels = np.add(self._other_channels, shift) % channel_count
            if amplitudes[other_channels].max() < _SILENT_AMPLITUDE_RATIO * np.delete(amplitudes, other_channels).min():
                self.channels = [(channel + shift) % channel_count for channel in self.channels]
                self._is_shift_unknown = False
                return
