"""Count, locate and track the sources (Otsuka, chapter 7)."""

from launch import LaunchDescription

from bnp_audition.nodes.launch.description import make_launch_description
from bnp_audition.nodes.launch.graph import make_tracking_graph


def generate_launch_description() -> LaunchDescription:
    return make_launch_description(make_tracking_graph)
