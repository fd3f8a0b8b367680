"""The command `bnp-audition dereverb`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

from bnp_audition.cli import options
from bnp_audition.cli.batch import Task, run_batch


@click.command()
@options.recordings
@click.option(
    "-o", "--output", type=options.PATH, required=True, help="The WAV file, or the directory for several recordings."
)
@click.option("--stream", is_flag=True, help="Run the causal stage of the dereverberator node.")
@click.option(
    "--order",
    type=int,
    metavar="N",
    help="The prediction filter's length in frames of 8 ms. By default it is inferred.",
)
@options.input_options
def dereverb(recordings: tuple[Path, ...], output: Path, **arguments: Any) -> None:
    """Remove the late reverberation from every channel of RECORDINGS."""
    run_batch(partial(_dereverberate_recording, **arguments), recordings, output, ".wav")


def _dereverberate_recording(task: Task, stream: bool, order: int | None, input_options: options.InputOptions) -> None:
    from bnp_audition.pipeline.dereverberation import run_dereverberation
    from bnp_audition.writers.atomic import write_wav_atomically

    assert task.output is not None
    recording = input_options.open_recording(task.recording)
    with write_wav_atomically(
        task.output, recording.name, recording.rate, recording.channel_count, recording.sample_count
    ) as file:
        run_dereverberation(recording, file.write, online=stream, order=order, progress=task.is_only_task)
