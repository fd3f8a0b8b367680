"""The command `bnp-audition separate`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bnp_audition.cli import options
from bnp_audition.cli.batch import Task, run_batch
from bnp_audition.settings import SeparateMethod

if TYPE_CHECKING:
    from bnp_audition.pipeline.config import Robot


@click.command()
@options.recordings
@options.array
@click.option("-o", "--output", type=options.PATH, required=True, help="The output directory.")
@options.sources
@options.make_method_option(SeparateMethod)
@click.option("--stream", is_flag=True, help="Run the causal stages of the tracker and separator nodes.")
@click.option("--utterances", is_flag=True, help="Write a 16 kHz WAV for each utterance instead of each source.")
@click.option("--report/--no-report", default=True, show_default=True, help="Write report.html.")
@click.option(
    "--range-deg",
    type=options.NumberTuple("30,150"),
    multiple=True,
    metavar="FROM,TO",
    help="For the samplers, the counterclockwise range of azimuths of one source. Repeat it for each source.",
)
@options.pair
@options.make_robot_options(
    click.option(
        "--noise-direction-deg",
        type=options.NumberTuple("0,-90"),
        multiple=True,
        metavar="AZIMUTH,ELEVATION",
        help="A direction of the robot's own noise, such as 0,-90 for wheels straight below. May be repeated.",
    )
)
@options.input_options
@options.seed
def separate(recordings: tuple[Path, ...], output: Path, robot_options: options.RobotOptions, **arguments: Any) -> None:
    """Write each source in RECORDINGS to its own WAV file."""
    robot = robot_options.make_robot(len(recordings))
    run_batch(partial(_separate_recording, robot=robot, **arguments), recordings, output, "")


def _separate_recording(
    task: Task,
    *,
    array: str,
    sources: int | None,
    method: SeparateMethod,
    stream: bool,
    utterances: bool,
    report: bool,
    range_deg: tuple[tuple[float, float], ...],
    pair: tuple[int, int] | None,
    robot: Robot,
    input_options: options.InputOptions,
    seed: int,
) -> None:
    from bnp_audition.arrays.formats.array_file import load_array
    from bnp_audition.datatypes import Sector
    from bnp_audition.pipeline.config import PipelineConfig, SeparationConfig
    from bnp_audition.pipeline.recording_context import RecordingContext
    from bnp_audition.pipeline.separation_output import separate_to_directory

    assert task.output is not None
    ranges = [Sector(*limits_deg) for limits_deg in range_deg]
    separation = SeparationConfig(method, online=stream, utterances=utterances, ranges=ranges)
    config = PipelineConfig(load_array(array), robot, pair, sources, separation=separation, seed=seed)
    recording = input_options.open_recording(task.recording)
    with RecordingContext(recording, config, progress=task.is_only_task) as context:
        source_count = separate_to_directory(context, task.output, report=report)
    click.echo(f"Wrote {source_count} {'source' if source_count == 1 else 'sources'} to {task.output}.", err=True)
