"""Converts a graph to a launch description. Only the launch files import this module."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from ament_index_python.packages import get_packages_with_prefixes
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown
from launch.substitutions import LaunchConfiguration, TextSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from bnp_audition.errors import InputError
from bnp_audition.nodes.launch.graph import (
    BAG_GATE_NODE,
    LaunchArguments,
    NodeDescription,
    get_config_path,
    make_bag_command,
)


def make_launch_description(make_graph: Callable[[LaunchArguments], list[NodeDescription]]) -> LaunchDescription:
    """Return a description that starts the nodes of `make_graph`."""

    def make_actions(context: Any) -> list[Any]:
        arguments = LaunchArguments(
            **{field.name: LaunchConfiguration(field.name).perform(context) for field in fields(LaunchArguments)}
        )
        if arguments.bag:
            _require_packages("ros2bag")
        rviz_actions = _make_rviz_actions(arguments) if arguments.get_flag("rviz") else []
        nodes = make_graph(arguments)
        unfinished_nodes = {node.executable for node in nodes if node.ends_run}
        return [
            *(_make_node_action(node, arguments, unfinished_nodes) for node in nodes),
            *rviz_actions,
        ]

    declarations = [
        DeclareLaunchArgument(field.name, default_value=str(field.default), description=field.metadata["description"])
        for field in fields(LaunchArguments)
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=make_actions)])


def _require_packages(*package_names: str) -> None:
    """Raise before any process starts. Otherwise `launch` would fail midway, and leave the other nodes running."""
    if missing := [name for name in package_names if name not in get_packages_with_prefixes()]:
        apt_names = " ".join(f"ros-$ROS_DISTRO-{name.replace('_', '-')}" for name in missing)
        raise InputError(f"This launch needs {' and '.join(missing)}; run `sudo apt install {apt_names}`.")


def _make_node_action(node: NodeDescription, arguments: LaunchArguments, unfinished_nodes: set[str]) -> Node:
    actions_after_exit = [_make_bag_action(arguments)] if node.executable == BAG_GATE_NODE else []

    def on_exit(event: Any, context: Any) -> list[Any]:
        unfinished_nodes.discard(node.executable)
        if context.is_shutdown:
            return []
        if event.returncode or (node.ends_run and not unfinished_nodes):
            return [Shutdown(reason=f"{node.executable} has exited")]
        return actions_after_exit

    # Strings get an explicit type, because launch would parse a file name such as 1.5 or `on` as YAML.
    overrides = {
        name: ParameterValue(TextSubstitution(text=value), value_type=str) if isinstance(value, str) else value
        for name, value in node.parameters.items()
    }
    return Node(
        package="bnp_audition",
        executable=node.executable,
        name=node.executable,
        namespace=arguments.namespace or None,
        parameters=[*node.parameter_files, overrides],
        ros_arguments=["--log-level", arguments.log_level],
        output="screen",
        on_exit=on_exit,
    )


def _make_bag_action(arguments: LaunchArguments) -> ExecuteProcess:
    def on_exit(event: Any, context: Any) -> list[Any]:
        return [Shutdown(reason="the bag cannot be played")] if event.returncode and not context.is_shutdown else []

    return ExecuteProcess(cmd=make_bag_command(arguments), output="screen", on_exit=on_exit)


def _make_rviz_actions(arguments: LaunchArguments) -> list[Node]:
    _require_packages("rviz2", "tf2_ros")
    # rviz needs its fixed frame in tf. A child frame puts it there, whether or not the robot publishes its parent.
    transform_arguments = ["--frame-id", arguments.frame_id, "--child-frame-id", f"{arguments.frame_id}_view"]
    return [
        Node(package="tf2_ros", executable="static_transform_publisher", arguments=transform_arguments),
        Node(
            package="rviz2",
            executable="rviz2",
            namespace=arguments.namespace or None,
            arguments=["-d", str(get_config_path("bnp_audition.rviz")), "-f", arguments.frame_id],
            parameters=[{"use_sim_time": arguments.uses_sim_time}],
        ),
    ]
