"""Track the sources and separate their signals on a mobile robot (Otsuka, chapters 6 and 7)."""

from launch import LaunchDescription

from bnp_audition.nodes.launch.description import make_launch_description
from bnp_audition.nodes.launch.graph import make_mobile_robot_graph


def generate_launch_description() -> LaunchDescription:
    return make_launch_description(make_mobile_robot_graph)
