"""The command `bnp-audition devices`."""

from __future__ import annotations

import click


@click.command()
def devices() -> None:
    """List the capture devices. `--device` takes a name, or a substring that matches only one."""
    from bnp_audition.capture.devices import list_devices

    capture_devices = list_devices()
    for device in capture_devices:
        click.echo(f"{device.name!r}: {device.describe_formats()}; its default rate is {device.default_rate} Hz")
    if not capture_devices:
        click.echo("No capture device was found; connect one, and check that no other program has it open.", err=True)
