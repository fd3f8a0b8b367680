"""The description of a microphone array: its positions, its channel map and its mirror ambiguity."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bnp_audition.arrays.transfer_functions import MeasuredTransferFunctions
from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Array

MIN_MICROPHONES = 2
MAX_MICROPHONES = 16
MIN_SAMPLE_RATE = 8_000
MAX_SAMPLE_RATE = 96_000
MAX_APERTURE_M = 1.5
MIN_SPACING_M = 0.001
SPEED_OF_SOUND = 343.0
"""The default speed of sound, that of air at 20 °C, in m/s."""
_SPEED_OF_SOUND_RANGE = (280.0, 400.0)
# Along a principal axis with less than this fraction of its largest extent, an array cannot distinguish the two sides.
_MIN_RELATIVE_EXTENT = 0.02
_MIN_HORIZONTAL_NORMAL_Z = 0.999
_MAX_UPRIGHT_NORMAL_Z = 0.5  # a plane within 30° of the vertical has a front; a flatter one is heard from all sides
_EXPECTED_HEIGHT = 0.087  # the sine of 5°: speakers are near the horizon, and more often above it than below


def validate_sample_rate(rate: float) -> None:
    """Raise `InputError` unless `rate`, in Hz, is an integer in the supported range."""
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE or rate % 1:
        raise InputError(
            f"The sample rate is {rate:g} Hz; "
            f"resample to an integer rate from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz."
        )


def compute_side_margin[Value: (float, Array)](normal: Array, x: Value, y: Value, z: Value) -> Value:
    """Return a value that is negative if the mirror image of the unit vector (`x`, `y`, `z`) is the one to report.

    `normal` is the array's `front_normal`. A line or an upright plane reports its front, and any other plane reports
    the image that is nearer to the horizon.
    """
    offset: Value = x * normal[0] + y * normal[1] + z * normal[2]
    if normal[2] < _MAX_UPRIGHT_NORMAL_Z:
        return offset
    margin: Value = abs(z - 2 * offset * normal[2] - _EXPECTED_HEIGHT) - abs(z - _EXPECTED_HEIGHT)
    return margin


@dataclass(frozen=True, eq=False)
class MicrophoneArray:
    """A validated, immutable array description. `len` counts its microphones. All indices count from 0."""

    positions: Array
    """The microphones' positions in meters, of shape (microphones, 3), with x forward, y left and z up."""
    channels: tuple[int, ...] | None = None
    """Each microphone's channel. If this is None, the audio has exactly the microphones, in order."""
    device_channels: int | None = None
    """The device's channel count. If it is given, `channels` applies only to audio with this many channels, and
    audio with one channel per microphone is taken to be the microphones in order."""
    playback_channel: int | None = None
    """The channel that carries the signal of the robot's loudspeaker."""
    channels_rotate: bool = False
    """Whether the device shifts its channels cyclically by a random offset each time that it is opened."""
    sample_rate: int | None = None
    """The sample rate for capture, in Hz. If this is None, the device's default is used."""
    transfer_functions: MeasuredTransferFunctions | None = None
    """Measured corrections to the free-field steering vectors."""
    name: str = ""
    """The name to display."""
    unverified: str = ""
    """The properties of a preset that have not been verified on hardware, as text to display."""
    speed_of_sound: float = SPEED_OF_SOUND
    """The speed of sound at the array, in m/s. In air it is about 331 + 0.6 × the temperature in °C."""

    def __post_init__(self) -> None:
        positions = np.array(self.positions, float)
        positions.flags.writeable = False
        object.__setattr__(self, "positions", positions)
        self._validate_positions()
        self._validate_channels()
        if self.sample_rate is not None:
            validate_sample_rate(self.sample_rate)
        min_speed, max_speed = _SPEED_OF_SOUND_RANGE
        if not min_speed <= self.speed_of_sound <= max_speed:
            raise InputError(
                f"Expected `speed_of_sound` from {min_speed:g} to {max_speed:g} m/s, got {self.speed_of_sound:g}."
            )

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def distances(self) -> Array:
        """The pairwise distances in meters, of shape (microphones, microphones)."""
        return np.linalg.norm(self.positions[:, None] - self.positions, axis=2)

    @cached_property
    def principal_axes(self) -> Array:
        """The orthonormal principal axes, of shape (n, 3): n is 1 for a linear array, 2 for a planar one, else 3."""
        _, extents, axes = np.linalg.svd(self.positions - self.positions.mean(axis=0))
        return axes[: np.count_nonzero(extents > _MIN_RELATIVE_EXTENT * extents[0])]

    @cached_property
    def front_normal(self) -> Array | None:
        """The unit normal, of shape (3,), of the plane in which the array cannot distinguish mirror images.

        It points up for a planar array that is not vertical. For a linear or a vertical planar array it points
        toward +x, or toward +y if it has no x component. It is None for a three-dimensional array.
        """
        if len(self.principal_axes) == 3:
            return None
        normal = np.cross(
            self.principal_axes[0], self.principal_axes[1] if len(self.principal_axes) == 2 else [0, 0, 1]
        )
        normal /= np.linalg.norm(normal)
        first_nonzero_component = next(normal[axis] for axis in (2, 0, 1) if abs(normal[axis]) > 1e-3)
        return normal * np.sign(first_nonzero_component)

    @property
    def is_horizontal(self) -> bool:
        """Whether the array is planar and horizontal, so that a direction and its mirror image have one azimuth."""
        return self.front_normal is not None and bool(self.front_normal[2] > _MIN_HORIZONTAL_NORMAL_Z)

    @property
    def mirror_ambiguous(self) -> bool:
        """Whether directions with different azimuths have the same delays: true for a line or a tilted plane."""
        return self.front_normal is not None and not self.is_horizontal

    @property
    def is_front_back_ambiguous(self) -> bool:
        """Whether two azimuths in the horizontal plane have the same delays: true for a line or a vertical plane."""
        return self.front_normal is not None and bool(abs(self.front_normal[2]) < 0.1)

    @property
    def capture_channel_count(self) -> int:
        """The number of channels to request from a capture device."""
        if self.device_channels:
            return self.device_channels
        if self.channels is None:
            return len(self)
        return max(*self.channels, self.playback_channel or 0) + 1

    def mirror_to_front(self, vectors: Array) -> Array:
        """Return the unit `vectors`, of shape (..., 3), or their mirror images, as `compute_side_margin` selects."""
        normal = self.front_normal
        if normal is None:
            return vectors
        is_mirrored = compute_side_margin(normal, vectors[..., 0], vectors[..., 1], vectors[..., 2]) < 0
        return vectors - 2 * (is_mirrored * (vectors @ normal))[..., None] * normal

    def rotate(self, rotation: Array) -> MicrophoneArray:
        """Return the same array in another frame. The `(3, 3)` `rotation` converts a vector to that frame."""
        measured = self.transfer_functions
        if measured is not None:
            measured = replace(measured, directions=measured.directions @ rotation.T)
        return replace(self, positions=self.positions @ rotation.T, transfer_functions=measured)

    def get_microphone_channels(self, channel_count: int) -> list[int]:
        """Return each microphone's channel in audio with `channel_count` channels, or raise `InputError`."""
        if channel_count == len(self) and (self.channels is None or self.device_channels not in (None, len(self))):
            return list(range(len(self)))
        prefix = "The audio has 1 channel" if channel_count == 1 else f"The audio has {channel_count} channels"
        if self.channels is None:
            raise InputError(
                f"{prefix} but the array has {len(self)} microphones; use the array that it was recorded with, "
                "or list the microphones' channels under `channels` in the array file."
            )
        if self.device_channels not in (None, channel_count):
            raise InputError(
                f"{prefix} but the array expects the device's {self.device_channels}, or only its {len(self)} "
                f"microphones; record all channels, with the {self.device_channels}-channel firmware "
                "if the device offers fewer."
            )
        if max(self.channels) >= channel_count:
            raise InputError(
                f"{prefix} but the array uses channel {max(self.channels)}; "
                "correct `channels` in the array file, which counts from 0."
            )
        return list(self.channels)

    def get_playback_channels(self, channel_count: int) -> list[int]:
        """Return a list of the playback channel, which is empty if audio with `channel_count` channels has none."""
        if self.playback_channel is None or channel_count <= max(len(self), self.playback_channel):
            return []
        return [self.playback_channel]

    def list_microphones_except(self, microphones: Collection[int]) -> list[int]:
        """Return the ascending indices of the microphones that are not in `microphones`."""
        return [index for index in range(len(self)) if index not in microphones]

    def validate_pair(self, pair: Sequence[int]) -> list[int]:
        """Return `pair` as a list, or raise `InputError` unless it has two different microphone indices."""
        if len(pair) != 2 or pair[0] == pair[1] or not set(pair) <= set(range(len(self))):
            raise InputError(f"The pair is {list(pair)}; give two different microphones from 0 to {len(self) - 1}.")
        return list(pair)

    def select_microphones(self, microphones: list[int]) -> MicrophoneArray:
        """Return the subarray with the indices `microphones`, in that order and without a channel map."""
        measured = self.transfer_functions
        if measured is not None:
            measured = replace(measured, corrections=measured.corrections[..., microphones])
        return MicrophoneArray(
            self.positions[microphones], transfer_functions=measured, speed_of_sound=self.speed_of_sound
        )

    def _validate_positions(self) -> None:
        if self.positions.ndim != 2 or self.positions.shape[1] != 3:
            raise InputError(
                f"The positions have shape {self.positions.shape}, not (microphones, 3); "
                "give [x, y, z] in meters for each microphone."
            )
        for index, position in enumerate(self.positions):
            if not np.isfinite(position).all():
                raise InputError(
                    f"Microphone {index} (counting from 0) has the position {position.tolist()}; "
                    "give three finite numbers, [x, y, z] in meters."
                )
        if not MIN_MICROPHONES <= len(self) <= MAX_MICROPHONES:
            raise InputError(
                f"The array's microphone count is {len(self)}; list {MIN_MICROPHONES} to {MAX_MICROPHONES} microphones."
            )
        if self.distances.max() > MAX_APERTURE_M:
            raise InputError(
                f"The array's aperture is {self.distances.max():.3g} m, over the limit of {MAX_APERTURE_M} m, which "
                "suggests millimeters or centimeters; give the positions in meters."
            )
        coincident_pairs = np.argwhere(np.triu(self.distances < MIN_SPACING_M, 1))
        if len(coincident_pairs):
            first, second = coincident_pairs[0]
            raise InputError(
                f"Microphones {first} and {second} (counting from 0) have the same position to within "
                f"{MIN_SPACING_M} m; give each its own position, in meters."
            )
        if len(self.principal_axes) == 1 and abs(self.principal_axes[0, 2]) > 0.99:
            raise InputError(
                "The microphones are on a vertical line, which cannot resolve azimuth; "
                "check the axes (x forward, y left, z up)."
            )

    def _validate_channels(self) -> None:
        playback = self.playback_channel
        if playback is not None and (playback < 0 or self.channels is None or playback in self.channels):
            raise InputError(
                f"`playback_channel` is {playback}, but it requires `channels` and must not be one of them or "
                "negative; count channels from 0."
            )
        if self.channels_rotate and (self.device_channels or 0) <= len(self):
            raise InputError(
                f"`device_channels` is {self.device_channels}, but `channels_rotate` requires more channels than "
                f"the {len(self)} microphones; check both keys."
            )
        if self.channels is None:
            if self.device_channels is not None:
                raise InputError(
                    f"`device_channels` is {self.device_channels} but `channels` is missing; "
                    "add each microphone's channel."
                )
        elif not len(self) == len(self.channels) == len(set(self.channels)) or min(self.channels) < 0:
            raise InputError(
                f"`channels` is {list(self.channels)}, which does not match the {len(self)} microphones; "
                "give each a different channel, counting from 0."
            )
        elif self.device_channels is not None and max(self.channels) >= self.device_channels:
            raise InputError(
                f"`channels` contains {max(self.channels)} but `device_channels` is {self.device_channels}; "
                "count channels from 0."
            )
