"""The command `bnp-audition demo`."""

from __future__ import annotations

import importlib.util
import subprocess
import sys
from pathlib import Path

import click

from bnp_audition.cli import options

_TIMEOUT_S = 600


@click.command()
@click.option(
    "-o", "--output", type=options.PATH, default="demo_output", show_default=True, help="The output directory."
)
def demo(output: Path) -> None:
    """Simulate a robot that drives between a speaker and music, and track and separate them."""
    from bnp_audition.readers.dispatch import open_recording
    from bnp_audition.simulation.mobile_robot import write_mobile_robot_scene
    from bnp_audition.writers.atomic import create_run_directory
    from bnp_audition.writers.run_report import write_run_report

    run_directory = create_run_directory(output)
    click.echo("Simulating a robot that drives between a speaker and music, with wheel noise.", err=True)
    recording, array, odometry = write_mobile_robot_scene(run_directory)
    result_directory = run_directory / "result"
    has_ros = all(map(importlib.util.find_spec, ("rclpy", "bnp_audition.msg")))
    run_scene = _run_nodes if has_ros else _run_commands
    run_scene(recording, array, odometry, result_directory)
    report = write_run_report(result_directory, open_recording(recording))
    click.echo(f"The separated WAVs, tracks.csv and directions.svg are in {result_directory}. Open {report}")


def _run_nodes(recording: Path, array: Path, odometry: Path, output_directory: Path) -> None:
    from bnp_audition.nodes.launch.graph import LaunchArguments, make_mobile_robot_graph
    from bnp_audition.nodes.launch.processes import run_graph_locally

    click.echo("Running the player, tracker, separator, visualizer and recorder nodes.", err=True)
    arguments = LaunchArguments(
        array=str(array), file=str(recording), odometry=str(odometry), output_dir=str(output_directory), speed="0"
    )
    run_graph_locally(make_mobile_robot_graph(arguments), _TIMEOUT_S)


def _run_commands(recording: Path, array: Path, odometry: Path, output_directory: Path) -> None:
    click.echo("ROS 2 is not available, so the commands process the scene instead of the nodes.", err=True)
    inputs = [str(recording), "--array", str(array), "--odometry", str(odometry)]
    for arguments in (
        ["separate", "--stream", "--utterances", "--no-report", "-o", str(output_directory)],
        ["track", "-o", str(output_directory / "tracks.csv")],
    ):
        subprocess.run([sys.executable, "-m", "bnp_audition", *arguments, *inputs], check=True)
