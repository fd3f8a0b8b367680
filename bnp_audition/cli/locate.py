"""The command `bnp-audition locate`."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from bnp_audition.cli import options
from bnp_audition.cli.batch import Task, run_batch
from bnp_audition.settings import LocateMethod


@click.command()
@options.recordings
@options.array
@options.sources
@options.make_method_option(LocateMethod)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each recording instead of a table.")
@options.pair
@options.make_robot_options()
@options.input_options
@options.seed
def locate(recordings: tuple[Path, ...], robot_options: options.RobotOptions, **arguments: Any) -> None:
    """Count and locate the sources in RECORDINGS, and mark those that move."""
    robot = robot_options.make_robot(len(recordings))
    run_batch(partial(_locate_recording, robot=robot, **arguments), recordings, None, None)


def _locate_recording(
    task: Task, array: str, as_json: bool, input_options: options.InputOptions, **locate_arguments: Any
) -> str:
    from bnp_audition import api

    recording = input_options.open_recording(task.recording)
    locations = api.locate(recording, array, progress=task.is_only_task, **locate_arguments)
    rows = [source.to_rounded_dict() | {"moving": source.moving} for source in locations.sources]
    if as_json:
        return json.dumps(
            {"sources": rows, "mirror_ambiguous": locations.mirror_ambiguous, "recording": str(task.recording)}
        )
    lines = [] if task.is_only_task else [repr(str(task.recording))]
    lines.append("source  azimuth_deg  elevation_deg  moving" if rows else "No source was found.")
    lines += [
        f"{rank:6}  {row['azimuth_deg']:11.1f}  {row['elevation_deg']:13.1f}  {'yes' if row['moving'] else 'no':>6}"
        for rank, row in enumerate(rows, 1)
    ]
    if rows and locations.mirror_ambiguous:
        lines.append("This array cannot distinguish front from back, so each source may be at its mirror image.")
    return "\n".join(lines)
