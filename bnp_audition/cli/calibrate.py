"""The command `bnp-audition calibrate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bnp_audition.cli import options
from bnp_audition.errors import InputError

if TYPE_CHECKING:
    from bnp_audition.arrays.calibration import Calibration
    from bnp_audition.arrays.self_calibration.rotation import RotationCalibration


@click.command()
@click.argument("first", type=options.PATH, required=False, metavar="[TURN | FRONT")
@click.argument("left", type=options.PATH, required=False, metavar="LEFT]")
@options.optional_array
@options.odometry
@click.option("-o", "--output", type=options.PATH, required=True, help="The array file to write.")
@options.device
@options.make_seconds_option(4)
@options.input_options
def calibrate(
    first: Path | None,
    left: Path | None,
    array: str | None,
    odometry: Path | None,
    output: Path,
    device: str | None,
    seconds: float,
    input_options: options.InputOptions,
) -> None:
    """Write an array file in the robot's axes, from a rotation or from two directions.

    TURN is a recording, with odometry, in which the robot rotates in place before a speaker who starts straight ahead.
    The positions and the transfer functions are learned from it. Without --array, every channel is a microphone.

    FRONT and LEFT are recordings of a speaker in those directions, or --device records them. They give the
    orientation and the channel order of the --array.
    """
    from bnp_audition import api
    from bnp_audition.arrays.formats.array_file import FILE_PREFIX
    from bnp_audition.writers.atomic import write_text_atomically

    with write_text_atomically(output, FILE_PREFIX) as file:
        calibration: Calibration | RotationCalibration
        if first and not left and not device:
            calibration = api.calibrate_by_rotation(input_options.open_recording(first), odometry, array)
            summary = _describe_rotation(calibration)
        elif odometry or array is None:
            raise InputError(
                "Expected one recording with odometry, or --array with two recordings or --device; "
                f"got --odometry={odometry}, --array={array}."
            )
        else:
            recordings = []
            for path, position in ((first, "straight in front of the robot"), (left, "straight to the robot's left")):
                if device and not path:
                    click.prompt(f"Stand 1 m away, {position}, and press Enter", "", show_default=False, err=True)
                recordings.append(input_options.open_or_record(path, device, array, seconds, "Speak now."))
            calibration = api.calibrate(recordings[0], recordings[1], array)
            summary = _describe_orientation(calibration)
        file.write(api.array_to_yaml(calibration.array))
    click.echo(f"{summary} Wrote {output}.", err=True)


def _describe_rotation(calibration: RotationCalibration) -> str:
    summary = f"Learned {len(calibration.array)} microphones over {calibration.coverage_deg:.0f}° of azimuth."
    if calibration.odometry_offset_s:
        summary += f" The odometry lagged the audio by {calibration.odometry_offset_s:.2f} s, which was compensated."
    if calibration.odometry_scale != 1:
        summary += f" The rotation was {calibration.odometry_scale:.3f} times the odometry's, which was compensated."
    return summary


def _describe_orientation(calibration: Calibration) -> str:
    mirroring = "mirrored" if calibration.mirrored else "not mirrored"
    summary = f"The front was at {calibration.rotation_deg:.0f}°, and the array was {mirroring}."
    if calibration.up_axis != "z":
        summary = f"The array's {calibration.up_axis} axis pointed up. {summary}"
    if calibration.swapped_microphones:
        microphones = ", ".join(map(str, calibration.swapped_microphones))
        summary += f" The channels of microphones {microphones} (counting from 0) were swapped, which was corrected."
    return summary
