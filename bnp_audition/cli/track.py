"""The command `bnp-audition track`."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bnp_audition.cli import options
from bnp_audition.cli.batch import Task, run_batch
from bnp_audition.errors import InputError
from bnp_audition.settings import TrackMethod

if TYPE_CHECKING:
    from bnp_audition.datatypes import TrackerUpdate
    from bnp_audition.pipeline.config import Robot


@click.command()
@options.recordings
@options.array
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    help="The CSV file, or the directory for several recordings. By default, standard output.",
)
@click.option("--bag", type=options.PATH, help="Also write the sources and their markers to this new bag.")
@options.make_method_option(TrackMethod)
@click.option("--model", type=options.PATH, help="For `music`, a model from `train`. By default it is fitted online.")
@options.pair
@options.make_robot_options()
@options.input_options
@options.seed
def track(
    recordings: tuple[Path, ...], output: Path | None, robot_options: options.RobotOptions, **arguments: Any
) -> None:
    """Track each source's direction through RECORDINGS."""
    if arguments["bag"] and len(recordings) > 1:
        raise InputError(
            f"--bag applies to one recording, but there are {len(recordings)}; process them one at a time."
        )
    robot = robot_options.make_robot(len(recordings))
    run_batch(partial(_track_recording, robot=robot, **arguments), recordings, output, ".csv")


def _track_recording(
    task: Task,
    *,
    array: str,
    bag: Path | None,
    method: TrackMethod,
    model: Path | None,
    pair: tuple[int, int] | None,
    robot: Robot,
    input_options: options.InputOptions,
    seed: int,
) -> None:
    from bnp_audition.arrays.formats.array_file import load_array
    from bnp_audition.pipeline.config import PipelineConfig, TrackingConfig
    from bnp_audition.pipeline.recording_context import RecordingContext
    from bnp_audition.pipeline.tracking import run_tracking
    from bnp_audition.writers.atomic import write_text_atomically
    from bnp_audition.writers.bag import write_bag_atomically
    from bnp_audition.writers.track_bag import TrackBagWriter
    from bnp_audition.writers.track_table import TRACK_TABLE_HEADER, TrackTableWriter

    tracking = TrackingConfig(method, model=model, period_s=0.0)
    config = PipelineConfig(load_array(array), robot, pair, tracking=tracking, seed=seed)
    recording = input_options.open_recording(task.recording)
    with ExitStack() as stack:
        context = stack.enter_context(RecordingContext(recording, config, progress=task.is_only_task))
        table_file = stack.enter_context(write_text_atomically(task.output, TRACK_TABLE_HEADER))
        writers: list[TrackTableWriter | TrackBagWriter] = [TrackTableWriter(table_file)]
        if bag:
            bag_writer = stack.enter_context(write_bag_atomically(bag))
            writers.append(TrackBagWriter(bag_writer, recording, context.factory.array))

        def write_update(update: TrackerUpdate) -> None:
            for writer in writers:
                writer.write_update(update, recording.rate)

        run_tracking(context, write_update)
