"""The data types that all packages share: directions, then the result types of each task.

Directions are in the array's frame and follow REP-103: x forward, y left, z up. Microphones count from 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from bnp_audition.errors import InputError
from bnp_audition.utils.angles import compute_angles_deg, make_unit_vector, round_azimuth
from bnp_audition.utils.array_types import Array

ONLINE_SAMPLE_RATE = 16_000
"""The sample rate, in Hz, of online separation and of utterance files. Speech recognizers expect this rate."""


# Directions


@dataclass(frozen=True)
class Direction:
    """A direction of arrival, which points from the array to the source."""

    azimuth_deg: float
    """Degrees counterclockwise from the x axis, within ±360°."""
    elevation_deg: float = 0.0
    """Degrees above the xy plane, within ±90°."""

    def __post_init__(self) -> None:
        if not (abs(self.azimuth_deg) <= 360 and abs(self.elevation_deg) <= 90):
            raise InputError(
                f"The direction with azimuth {self.azimuth_deg:g}° and elevation {self.elevation_deg:g}° is invalid; "
                "give an azimuth within ±360° and an elevation within ±90°."
            )

    @classmethod
    def from_vector(cls, vector: Array) -> Direction:
        """Return the direction of `vector`, which has shape (3,) and any length."""
        return cls(*map(float, compute_angles_deg(vector)))

    @property
    def vector(self) -> Array:
        """The unit vector, of shape (3,)."""
        return make_unit_vector(self.azimuth_deg, self.elevation_deg)

    def to_rounded_dict(self) -> dict[str, float]:
        """Return both angles rounded to 0.01°, as they appear in JSON output."""
        return {
            "azimuth_deg": round_azimuth(self.azimuth_deg),
            "elevation_deg": round(self.elevation_deg, 2) + 0.0,  # adding 0.0 converts −0.0 to 0.0
        }


@dataclass(frozen=True)
class Sector:
    """A half-open, counterclockwise range of azimuths. For example, `Sector(135, -135)` is behind the array."""

    start_deg: float
    """The first azimuth, in degrees within ±360°. It is inside the sector."""
    end_deg: float
    """The last azimuth, in degrees within ±360°. It is outside the sector, so adjacent sectors do not overlap."""

    def __post_init__(self) -> None:
        if not (abs(self.start_deg) <= 360 and abs(self.end_deg) <= 360) or self.start_deg == self.end_deg:
            raise InputError(
                f"The azimuth range from {self.start_deg:g}° to {self.end_deg:g}° is invalid; "
                "give two different azimuths within ±360°."
            )

    def contains(self, azimuth_deg: ArrayLike) -> Array:
        """Return whether each element of `azimuth_deg` is in the sector, as Booleans of the same shape."""
        width_deg = (self.end_deg - self.start_deg) % 360 or 360
        return (np.asarray(azimuth_deg) - self.start_deg) % 360 < width_deg

    def overlaps(self, other: Sector) -> bool:
        """Return whether any azimuth is in both this sector and `other`."""
        return bool(self.contains(other.start_deg) or other.contains(self.start_deg))


def is_in_any_sector(sectors: Iterable[Sector], azimuth_deg: float) -> bool:
    """Return whether at least one of `sectors` contains `azimuth_deg`."""
    return any(sector.contains(azimuth_deg) for sector in sectors)


# Localization


@dataclass(frozen=True)
class LocatedSource(Direction):
    """The mean direction of one source over a recording."""

    moving: bool = False
    """Whether the source moved, so that it was not always in this direction. Only the default method detects that.

    With odometry, the robot's own motion does not count.
    """


@dataclass(frozen=True)
class Locations:
    """The result of `locate`."""

    sources: tuple[LocatedSource, ...]
    """The direction of each source, strongest first."""
    mirror_ambiguous: bool
    """Whether the array cannot distinguish these azimuths from their mirror images (front-back ambiguity)."""


# Tracking


@dataclass(frozen=True)
class TrackedSource:
    """The state of one source at one time. A value that the method does not estimate is NaN."""

    id: int
    """The track's identifier. Identifiers count from 1 and are not reused."""
    azimuth_deg: float
    """Degrees counterclockwise from the x axis, in (−180°, 180°]."""
    elevation_deg: float
    """Degrees above the xy plane."""
    probability: float
    """The probability that the source is active, from 0 to 1."""
    active: bool = True
    """Whether the source is emitting sound. It is False during a pause, while the track keeps its identifier."""
    azimuth_std_deg: float = math.nan
    """The standard deviation of the azimuth, in degrees."""
    elevation_std_deg: float = math.nan
    """The standard deviation of the elevation, in degrees."""
    level_db: float = math.nan
    """The source's level at the array, in dB relative to full scale."""
    speech_probability: float = math.nan
    """The probability that the source is speech, from 0 to 1."""
    mirror_ambiguous: bool = False
    """Whether the array cannot distinguish this azimuth from its mirror image (front-back ambiguity)."""


@dataclass(frozen=True)
class TrackerUpdate:
    """A tracker's output at one time."""

    sample: int
    """The time of the update, as the number of input samples up to it."""
    sources: tuple[TrackedSource, ...]
    """The tracked sources, both active and inactive."""
    excluded_microphones: tuple[int, ...] = ()
    """The indices of the microphones that were excluded because of a channel fault."""
    reflection_ids: tuple[int, ...] = ()
    """The identifiers of the active tracks that are absent from `sources` because they proved to be reflections."""


@dataclass(frozen=True)
class Tracks:
    """The result of `track`."""

    rate: int
    """The recording's sample rate, in Hz."""
    steps: tuple[TrackerUpdate, ...]
    """The updates in time order, at least ten per second. An update's time in seconds is its `sample` / `rate`."""


# Separation


@dataclass(frozen=True, eq=False)
class AudioChunk:
    """A part of one source's separated signal. The chunks of one utterance are contiguous."""

    source: TrackedSource
    """The source that the signal belongs to."""
    utterance: int
    """The index of the utterance among those of this source, from 0."""
    first_sample: int
    """The time of `samples[0]` since the start of the input, in samples at the separator's output rate."""
    samples: Array
    """The mono signal, of shape (samples,). The rate of an online separator is `ONLINE_SAMPLE_RATE`."""
    end_of_utterance: bool
    """Whether this is the utterance's last chunk."""


@dataclass(frozen=True, eq=False)
class SeparatedSource:
    """One source's signal over a complete recording."""

    id: int
    """The source's identifier, which is unique within one `Separation`."""
    azimuth_deg: float
    """Degrees counterclockwise from the x axis."""
    elevation_deg: float
    """Degrees above the xy plane."""
    audio: Array
    """The mono signal, of shape (samples,). It has the recording's duration and is aligned with it."""


@dataclass(frozen=True)
class Separation:
    """The result of `separate`."""

    rate: int
    """The sample rate of each source's `audio`, in Hz."""
    sources: tuple[SeparatedSource, ...]
    """The separated sources, strongest first."""


# Channel faults

ChannelFaultType = Literal["dead", "clipped", "duplicated", "noisy", "out of order"]

_FAULT_EXPLANATIONS: dict[ChannelFaultType, str] = {
    "dead": "it is silent while the other microphones carry a signal; check its cable and the channel map",
    "clipped": "its signal repeatedly saturates; lower the gain",
    "duplicated": "it is a copy of microphone {original}; check the device's channel map",
    "noisy": "it carries noise that the adjacent microphones do not; check its cable and its power supply",
    "out of order": "its delays match another position in the array; check `channels` and the wiring",
}


@dataclass(frozen=True, order=True)
class ChannelFault:
    """A fault in one microphone's channel. `str` gives a message with the symptom and the remedy."""

    microphone: int
    """The index of the faulty microphone."""
    kind: ChannelFaultType
    """The type of the fault."""
    original_microphone: int = -1
    """The index of the microphone that a duplicated channel copies, or −1 for any other type of fault."""

    def map_microphones(self, microphones: Sequence[int]) -> ChannelFault:
        """Return this fault of a subarray with the full array's indices, which `microphones` lists in order."""
        original = microphones[self.original_microphone] if self.original_microphone >= 0 else -1
        return ChannelFault(microphones[self.microphone], self.kind, original)

    def __str__(self) -> str:
        explanation = _FAULT_EXPLANATIONS[self.kind].format(original=self.original_microphone)
        return f"Microphone {self.microphone} (counting from 0) is {self.kind}: {explanation}."


@dataclass(frozen=True)
class Checkup:
    """The result of `check`."""

    faults: tuple[ChannelFault, ...]
    """The detected faults, sorted by microphone."""
    unusable: str | None
    """The reason why no direction can be estimated from the recording, or None if it is usable."""
    order_tested: bool
    """Whether the channel order was tested, which requires three microphones and a few seconds of speech."""
