"""The command `bnp-audition noise`."""

from __future__ import annotations

from pathlib import Path

import click

from bnp_audition.cli import options


@click.command()
@click.argument("recording", type=options.PATH, required=False)
@options.array
@click.option("-o", "--output", type=options.PATH, required=True, help="The JSON file to write.")
@options.device
@options.make_seconds_option(10)
@options.input_options
def noise(
    recording: Path | None,
    array: str,
    output: Path,
    device: str | None,
    seconds: float,
    input_options: options.InputOptions,
) -> None:
    """Estimate a profile of the robot's own noise from RECORDING or a device, for `--noise-profile`."""
    from bnp_audition import api
    from bnp_audition.arrays.noise_profile import FILE_PREFIX
    from bnp_audition.writers.atomic import write_text_atomically

    with write_text_atomically(output, FILE_PREFIX) as file:
        prompt = "Run the wheels and fans, and do not speak."
        noise_recording = input_options.open_or_record(recording, device, array, seconds, prompt)
        file.write(api.learn_noise(noise_recording, array).to_json())
