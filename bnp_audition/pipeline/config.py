"""The pipeline's configuration. The API, the commands and the nodes each translate their options into it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.noise_profile import NoiseProfile, validate_noise_directions
from bnp_audition.datatypes import Direction, Sector
from bnp_audition.errors import InputError
from bnp_audition.motion.ego_motion import validate_mounting
from bnp_audition.settings import OnlineSeparateMethod, SeparateMethod, Settings, TrackMethod, validate_method
from bnp_audition.tracking.music.model_file import TrainedModel
from bnp_audition.utils.array_types import Array

MAX_SOURCE_COUNT = 16

type ModelDescription = TrainedModel | str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Robot:
    """The robot that carries the array: its motion, its own noise, and the directions to ignore.

    Attributes:
        odometry: The path of a CSV table, or an array of shape (poses, 4) with the columns time (s), x (m), y (m) and
            yaw (degrees). If it is None, a bag's own odometry is used.
        mount_rpy_deg: The roll, pitch and yaw of the array on the robot. Directions stay in the array's frame.
        noise: The robot's own noise, as a profile from `learn_noise` or the path of its file.
        noise_directions: The directions of the robot's own noise, which separation assigns to no source.
        excluded: The azimuth sectors in which no source is reported.
    """

    odometry: str | os.PathLike[str] | Array | None = None
    mount_rpy_deg: Sequence[float] = (0.0, 0.0, 0.0)
    noise: NoiseProfile | str | os.PathLike[str] | None = None
    noise_directions: Sequence[Direction] = ()
    excluded: Sequence[Sector] = ()

    def __post_init__(self) -> None:
        validate_mounting(self.mount_rpy_deg)
        validate_noise_directions(self.noise_directions)


@dataclass(frozen=True)
class TrackingConfig:
    """Which tracker runs, and how.

    Attributes:
        method: The tracking method.
        settings: The method's settings, or None for its defaults.
        model: A trained model for the method `music`, or the path of its file.
        period_s: The minimum time between two reported updates. None selects the default of online processing for
            the sample rate.
    """

    method: TrackMethod = "auto"
    settings: Settings | None = None
    model: ModelDescription | None = None
    period_s: float | None = None

    def __post_init__(self) -> None:
        validate_method(self.method, TrackMethod)
        if self.model is not None and self.method != "music":
            raise InputError(
                f"A trained model needs the method `music`, but method is {self.method!r}; "
                "select `music`, or omit the model."
            )


@dataclass(frozen=True)
class SeparationConfig:
    """Which separator runs, and how.

    Attributes:
        method: The separation method.
        settings: The method's settings, or None for its defaults.
        online: Whether to separate causally, along a tracker's updates, as the nodes do.
        utterances: Whether the offline beamformer splits each source's audio at its pauses.
        ranges: For the samplers, the disjoint azimuth sectors that each hold one source.
    """

    method: SeparateMethod = "auto"
    settings: Settings | None = None
    online: bool = False
    utterances: bool = False
    ranges: Sequence[Sector] = ()

    def __post_init__(self) -> None:
        validate_method(self.method, OnlineSeparateMethod if self.online else SeparateMethod)
        if self.ranges and self.method in ("auto", "pca"):
            raise InputError(f"The method `{self.method}` takes no ranges; omit them, or select `hdp` or `dpar`.")


@dataclass(frozen=True, eq=False)
class PipelineConfig:
    """Everything that determines the pipeline's results, apart from the audio.

    Attributes:
        array: The microphone array, with all of its microphones.
        robot: The robot that carries the array.
        pair: The indices of the only two microphones to use, or None to use all.
        max_source_count: The maximum number of sources in a recording's result, or None to estimate the number.
        tracking: The tracker's configuration.
        separation: The separator's configuration.
        seed: The seed of every random number generator.
    """

    array: MicrophoneArray
    robot: Robot = Robot()
    pair: Sequence[int] | None = None
    max_source_count: int | None = None
    tracking: TrackingConfig = TrackingConfig()
    separation: SeparationConfig = SeparationConfig()
    seed: int = 0

    def __post_init__(self) -> None:
        source_count, range_count = self.max_source_count, len(self.separation.ranges)
        if source_count is not None and not 1 <= source_count <= MAX_SOURCE_COUNT:
            raise InputError(
                f"Expected sources from 1 to {MAX_SOURCE_COUNT}, got {source_count}; omit it to estimate the number."
            )
        if range_count and source_count not in (None, range_count):
            raise InputError(
                f"Each range holds one source, but there are {range_count} ranges and sources is {source_count}; "
                "give only one of the two."
            )

    @property
    def microphones(self) -> list[int]:
        """The indices in `array` of the selected microphones."""
        return list(range(len(self.array))) if self.pair is None else self.array.validate_pair(self.pair)
