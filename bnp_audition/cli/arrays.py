"""The command `bnp-audition arrays`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from bnp_audition.arrays.geometry import MicrophoneArray


@click.command()
@click.argument("names", nargs=-1, metavar="[PRESET|FILE]...")
def arrays(names: tuple[str, ...]) -> None:
    """Describe and draw the given arrays, or every preset."""
    from bnp_audition.arrays.formats.array_file import list_preset_names, load_array
    from bnp_audition.visualization.array_diagram import render_array_diagram

    for name in names or list_preset_names():
        array = load_array(name)
        lines = ("".join(filter(str.isprintable, line)) for line in _describe_array(name, array))
        click.echo("\n  ".join(lines) + f"\n\n{render_array_diagram(array)}\n")


def _describe_array(name: str, array: MicrophoneArray) -> list[str]:
    channels = ", ".join(map(str, array.channels or range(len(array))))
    width_cm = 100 * array.distances.max()
    properties = [
        f"{len(array)} microphones, {width_cm:.1f} cm across, on channels {channels} of {array.capture_channel_count}"
    ]
    if array.playback_channel is not None:
        properties.append(f"playback on {array.playback_channel}")
    if array.sample_rate:
        properties.append(f"{array.sample_rate} Hz")
    if array.transfer_functions:
        properties.append("measured transfer functions")
    lines = [f"{name}: {array.name}" if array.name else name, "; ".join(properties) + "."]
    if array.front_normal is not None:
        lines.append(f"It cannot distinguish {'above from below' if array.is_horizontal else 'front from back'}.")
    if array.unverified:
        lines.append(f"Not verified on hardware: {array.unverified}")
    return lines
