"""The command `bnp-audition train`."""

from __future__ import annotations

from pathlib import Path

import click

from bnp_audition.cli import options


@click.command()
@click.argument("recording", type=options.PATH)
@options.array
@click.option("-o", "--output", type=options.PATH, help="The YAML file to write. By default, standard output.")
@options.input_options
def train(recording: Path, array: str, output: Path | None, input_options: options.InputOptions) -> None:
    """Fit the model for `track --method music --model` to RECORDING."""
    from bnp_audition import api
    from bnp_audition.tracking.music.model_file import FILE_PREFIX
    from bnp_audition.writers.atomic import write_text_atomically

    with write_text_atomically(output, FILE_PREFIX) as file:
        file.write(api.train(input_options.open_recording(recording), array).to_yaml())
