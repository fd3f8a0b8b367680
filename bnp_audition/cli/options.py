"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from bnp_audition.errors import InputError

if TYPE_CHECKING:
    from bnp_audition.pipeline.config import Robot
    from bnp_audition.readers.recording import Recording

type Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path, readable=False)  # the reader that opens the path gives a more specific error


class NumberTuple(click.ParamType):
    """As many comma-separated numbers of `number_type` as `example` has, such as `30,150`."""

    name = "numbers"

    def __init__(self, example: str, number_type: type = float) -> None:
        self._example = example
        self._number_type = number_type

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> tuple[Any, ...]:
        try:
            parts = zip(value.split(","), self._example.split(","), strict=True)
            return tuple(self._number_type(text) for text, _ in parts)
        except ValueError:
            self.fail(f"expected numbers like {self._example}, got {value!r}.", param, ctx)


recordings = click.argument("recordings", type=PATH, nargs=-1, required=True)
_ARRAY_HELP = "A preset, or a YAML, ODAS, HARK or SOFA file; see `arrays`."
array = click.option("--array", required=True, metavar="PRESET|FILE", help=_ARRAY_HELP)
optional_array = click.option("--array", metavar="PRESET|FILE", help=_ARRAY_HELP)
odometry = click.option("--odometry", type=PATH, help="A CSV table of time,x,y,yaw_deg. By default, a bag's odometry.")
sources = click.option(
    "--sources", type=int, metavar="N", help="The maximum number of sources. By default the number is estimated."
)
pair = click.option(
    "--pair", type=NumberTuple("0,1", int), metavar="I,J", help="Use only these two microphones, counting from 0."
)
seed = click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of the samplers.")
device = click.option("--device", metavar="NAME", help="Record from this capture device; see `devices`.")


def make_seconds_option(default_s: float) -> Decorator:
    """Return the option `--seconds`, with the default `default_s`."""
    return click.option(
        "--seconds", type=click.FloatRange(1, 600), default=default_s, show_default=True, help="How long to record."
    )


def make_method_option(method_type: object) -> Decorator:
    """Return the option `--method`, whose choices are the values of the `Literal` `method_type`."""
    return click.option("--method", type=click.Choice(get_args(method_type)), default="auto", show_default=True)


def _group_options(argument_name: str, group_type: type, *options: Decorator) -> Decorator:
    """Pass `options` to a command as one argument, an instance of the dataclass `group_type` with a field for each."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def run_command(**arguments: Any) -> None:
            values = {field.name: arguments.pop(field.name) for field in fields(group_type) if field.name in arguments}
            function(**arguments, **{argument_name: group_type(**values)})

        for option in reversed(options):
            run_command = option(run_command)
        return run_command

    return decorate


@dataclass(frozen=True)
class InputOptions:
    """The options that select and decode the audio in a bag."""

    topic: str | None
    audio_format: str | None

    def open_recording(self, path: Path) -> Recording:
        """Open the sound file or bag at `path`."""
        from bnp_audition.readers.dispatch import open_recording

        return open_recording(path, topic=self.topic, audio_format=self.audio_format)

    def open_or_record(
        self, path: Path | None, device: str | None, array: str, duration_s: float, prompt: str
    ) -> Recording:
        """Open the recording at `path`, or print `prompt` and record `duration_s` seconds of `array` from `device`."""
        from bnp_audition.arrays.formats.array_file import load_array
        from bnp_audition.capture.stream import CaptureStream
        from bnp_audition.readers.dispatch import open_recording

        if (path is None) == (device is None):
            raise InputError(
                f"Expected exactly one of RECORDING and --device; got RECORDING={path}, --device={device}."
            )
        if path is not None:
            return self.open_recording(path)
        with CaptureStream(str(device), load_array(array)) as stream:
            click.echo(f"{prompt} Recording {duration_s:g} s from {stream.device.name}.", err=True)
            return open_recording(stream.record_audio(duration_s), stream.rate)


input_options = _group_options(
    "input_options",
    InputOptions,
    click.option("--topic", metavar="NAME", help="The audio topic, in a bag that has several."),
    click.option(
        "--audio-format",
        metavar="RATE,CHANNELS,SAMPLES",
        help="The audio format of a bag that does not state it, such as 16000,6,S16LE.",
    ),
)


@dataclass(frozen=True)
class RobotOptions:
    """The options that describe the robot."""

    odometry: Path | None
    mount_rpy_deg: Sequence[float] | None
    noise_profile: Path | None
    exclude_deg: Sequence[Sequence[float]]
    noise_direction_deg: Sequence[Sequence[float]] = ()

    def make_robot(self, recording_count: int) -> Robot:
        """Return the `Robot` for a call with `recording_count` recordings."""
        from bnp_audition.datatypes import Direction, Sector
        from bnp_audition.pipeline.config import Robot

        if self.odometry and recording_count > 1:
            raise InputError(
                f"--odometry applies to one recording, but there are {recording_count}; "
                "process them one at a time, or as bags."
            )
        return Robot(
            odometry=self.odometry,
            mount_rpy_deg=self.mount_rpy_deg or (0.0, 0.0, 0.0),
            noise=self.noise_profile,
            noise_directions=[Direction(*angles_deg) for angles_deg in self.noise_direction_deg],
            excluded=[Sector(*limits_deg) for limits_deg in self.exclude_deg],
        )


def make_robot_options(*extra_options: Decorator) -> Decorator:
    """Return the options of `RobotOptions` that all commands have, followed by `extra_options`."""
    return _group_options(
        "robot_options",
        RobotOptions,
        odometry,
        click.option(
            "--mount-rpy-deg", type=NumberTuple("0,0,90"), metavar="R,P,Y", help="The array's orientation on the robot."
        ),
        click.option("--noise-profile", type=PATH, help="A profile of the robot's own noise, from `noise`."),
        click.option(
            "--exclude-deg",
            type=NumberTuple("150,-150"),
            multiple=True,
            metavar="FROM,TO",
            help="Report no source in this counterclockwise range of azimuths. May be repeated.",
        ),
        *extra_options,
    )
