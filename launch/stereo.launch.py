"""Track the sources with two microphones (Ding)."""

from launch import LaunchDescription

from bnp_audition.nodes.launch.description import make_launch_description
from bnp_audition.nodes.launch.graph import make_stereo_graph


def generate_launch_description() -> LaunchDescription:
    return make_launch_description(make_stereo_graph)
