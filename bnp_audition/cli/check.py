"""The command `bnp-audition check`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from bnp_audition.cli import options


@click.command()
@click.argument("recording", type=options.PATH, required=False)
@options.array
@options.device
@options.make_seconds_option(8)
@options.input_options
def check(
    recording: Path | None, array: str, device: str | None, seconds: float, input_options: options.InputOptions
) -> None:
    """Detect faulty channels in RECORDING or on a device. The exit status is 1 if there are any."""
    from bnp_audition import api

    checkup = api.check(input_options.open_or_record(recording, device, array, seconds, "Speak near the array."), array)
    for fault in checkup.faults:
        click.echo(fault)
    if checkup.unusable:
        click.echo(checkup.unusable)
        sys.exit(1)
    if not checkup.faults:
        click.echo("All microphones work.")
    if not checkup.order_tested:
        click.echo("The channel order was not tested, which needs three microphones and about 5 s of speech.")
    if checkup.faults:
        sys.exit(1)
