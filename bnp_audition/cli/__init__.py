"""The `bnp-audition` command. Each subcommand imports the signal processing only when it runs."""

from __future__ import annotations

import gc
import sys

import click

from bnp_audition import __version__
from bnp_audition.cli.arrays import arrays
from bnp_audition.cli.batch import configure_process, print_error
from bnp_audition.cli.calibrate import calibrate
from bnp_audition.cli.check import check
from bnp_audition.cli.demo import demo
from bnp_audition.cli.dereverb import dereverb
from bnp_audition.cli.devices import devices
from bnp_audition.cli.locate import locate
from bnp_audition.cli.noise import noise
from bnp_audition.cli.separate import separate
from bnp_audition.cli.track import track
from bnp_audition.cli.train import train
from bnp_audition.errors import InputError


@click.group(
    commands=[track, locate, separate, dereverb, arrays, devices, check, calibrate, noise, train, demo],
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="bnp-audition")
@click.pass_context
def command_group(context: click.Context) -> None:
    """Count, locate, track, separate and dereverberate the sound sources in a microphone array's recording.

    A recording is a sound file or a bag.
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main() -> None:
    """Run the command line. Invalid input exits with status 2, and Ctrl-C with 130."""
    configure_process()
    try:
        command_group(prog_name="bnp-audition", standalone_mode=False)
    except (InputError, click.ClickException) as error:
        print_error(error.format_message() if isinstance(error, click.ClickException) else str(error))
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    finally:
        gc.freeze()  # skips the final collection, which delays the exit
