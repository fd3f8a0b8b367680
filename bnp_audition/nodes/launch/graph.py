"""The nodes that each launch file starts, and their parameters. The tests and the demo run the same graphs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_path

from bnp_audition.errors import InputError

BAG_GATE_NODE = "await_ready"
"""The node whose exit starts `ros2 bag play`."""


def _define_argument(description: str, default: str = "") -> Any:
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True)
class LaunchArguments:
    """The launch arguments. An empty one leaves its parameter to the YAML files."""

    array: str = _define_argument("A preset, or a YAML, ODAS or HARK file.")
    device: str = _define_argument("Capture from this device; see `bnp-audition devices`.")
    file: str = _define_argument("Play this sound file or bag without loss, and exit when it is processed.")
    bag: str = _define_argument("Run `ros2 bag play` on this bag. Without device, file or bag, subscribe to `audio`.")
    odometry: str = _define_argument("With file, a CSV table of time,x,y,yaw_deg to publish on `odom`.")
    speed: str = _define_argument("With file or bag, the multiple of real time. With file, 0 is as fast as possible.")
    method: str = _define_argument("The tracker's method. In mobile_robot, any but music is the separator's.")
    pair: str = _define_argument("Use only these two microphones, such as 0,1.")
    noise_profile: str = _define_argument("A profile of the robot's own noise, from `bnp-audition noise`.")
    frame_id: str = _define_argument("The coordinate frame of the array.", "microphone_array")
    mount_rpy_deg: str = _define_argument("The roll, pitch and yaw of the array on the robot, such as 0,0,90.")
    output_dir: str = _define_argument("Record the tracks and the separated audio into this directory.")
    rviz: str = _define_argument("Whether to start rviz.", "false")
    namespace: str = _define_argument("The namespace of every node and topic.")
    use_sim_time: str = _define_argument("Whether to follow /clock. By default true with bag, and otherwise false.")
    params_file: str = _define_argument("A YAML file of parameters that override the launch file's own.")
    log_level: str = _define_argument("One of debug, info, warn, error and fatal.", "info")

    def get_flag(self, name: str, default: bool = False) -> bool:
        """Return the Boolean argument `name`, or `default` if it is empty."""
        if (text := getattr(self, name).lower()) not in ("", "true", "false", "1", "0"):
            raise InputError(f"Expected {name} to be true or false, got {text!r}.")
        return text in ("true", "1") if text else default

    def get_speed(self) -> float | None:
        """Return `speed` as a number, or None if it is empty."""
        try:
            return float(self.speed) if self.speed else None
        except ValueError:
            raise InputError(f"Expected speed to be a number such as 1, got {self.speed!r}.") from None

    @property
    def uses_sim_time(self) -> bool:
        return self.get_flag("use_sim_time", bool(self.bag))


@dataclass(frozen=True)
class NodeDescription:
    """One node of a graph.

    Attributes:
        executable: The executable's name, which is also the node's.
        parameters: The values that override the YAML files.
        ends_run: Whether the node exits by itself. The graph shuts down when all such nodes have exited.
        parameter_files: The YAML files, of which a later one overrides an earlier one.
    """

    executable: str
    parameters: dict[str, Any]
    ends_run: bool = False
    parameter_files: tuple[Path, ...] = ()


def get_config_path(file_name: str) -> Path:
    """Return the path of the installed file config/`file_name`."""
    return get_package_share_path("bnp_audition") / "config" / file_name


def make_tracking_graph(arguments: LaunchArguments) -> list[NodeDescription]:
    """Return the nodes of tracking.launch.py for `arguments`."""
    return _make_graph(arguments, "tracking.yaml", "tracker", arguments.method, separator_method=None)


def make_stereo_graph(arguments: LaunchArguments) -> list[NodeDescription]:
    """Return the nodes of stereo.launch.py for `arguments`."""
    arguments = replace(arguments, pair=arguments.pair or "0,1")
    return _make_graph(arguments, "stereo.yaml", "stereo_doa", arguments.method, separator_method=None)


def make_mobile_robot_graph(arguments: LaunchArguments) -> list[NodeDescription]:
    """Return the nodes of mobile_robot.launch.py for `arguments`."""
    if arguments.method == "music":
        return _make_graph(arguments, "mobile_robot.yaml", "tracker", "music", separator_method="")
    return _make_graph(arguments, "mobile_robot.yaml", "tracker", "", separator_method=arguments.method)


def make_bag_command(arguments: LaunchArguments) -> list[str]:
    """Return the command that plays `arguments.bag`.

    The initial delay lets the nodes discover the bag's publishers, and the final wait lets its last messages arrive.
    """
    if (speed := arguments.get_speed()) == 0:
        raise InputError("`ros2 bag play` cannot wait for the nodes; give a speed above 0, or give the bag as file.")
    options = ["--rate", str(speed or 1.0), "--delay", "2", "--wait-for-all-acked", "2000"]
    if arguments.uses_sim_time:
        options.append("--clock")
    return ["ros2", "bag", "play", str(Path(arguments.bag).absolute()), *options]


def _make_graph(
    arguments: LaunchArguments, config_file_name: str, tracker: str, tracker_method: str, separator_method: str | None
) -> list[NodeDescription]:
    """Return a graph with the executable `tracker`, and a separator unless `separator_method` is None."""
    inputs = [name for name in ("device", "file", "bag") if getattr(arguments, name)]
    if len(inputs) > 1:
        raise InputError(f"Expected at most one of device, file and bag, got {' and '.join(inputs)}; choose one.")
    if arguments.odometry and not arguments.file:
        raise InputError("The argument odometry needs file; give that too, or publish the odometry on `odom`.")
    parameter_files = [get_config_path(config_file_name)]
    if arguments.params_file:
        if not Path(arguments.params_file).is_file():
            raise InputError(f"params_file {arguments.params_file} does not exist; check the path.")
        parameter_files.append(Path(arguments.params_file))
    separators = [] if separator_method is None else ["separator"]
    recorders = ["recorder"] if arguments.output_dir else []
    nodes = []

    def add_node(executable: str, consumers: Sequence[str] = (), *, ends_run: bool = False, **parameters: Any) -> None:
        parameters["use_sim_time"] = arguments.uses_sim_time
        if arguments.file or arguments.bag:  # with a live input, no node waits for another
            parameters["consumers"] = ",".join(consumers)
        overrides = {name: value for name, value in parameters.items() if value not in ("", None)}
        nodes.append(NodeDescription(executable, overrides, ends_run, tuple(parameter_files)))

    microphones: dict[str, Any] = {"array": arguments.array, "pair": arguments.pair}
    add_node(
        tracker,
        [*separators, *recorders, "visualizer"],
        method=tracker_method,
        noise_profile=arguments.noise_profile,
        mount_rpy_deg=arguments.mount_rpy_deg,
        **microphones,
    )
    add_node("visualizer", **microphones)
    if separators:
        add_node("separator", recorders, method=separator_method, noise_profile=arguments.noise_profile, **microphones)
    if recorders:
        topics = "sources,separated" if separators else "sources"
        add_node(
            "recorder",
            output_dir=arguments.output_dir,
            end_after=topics if arguments.file else "",
            ends_run=bool(arguments.file),
        )
    if arguments.device:
        add_node("capture", array=arguments.array, device=arguments.device, frame_id=arguments.frame_id)
    if arguments.file:
        add_node(
            "player",
            [tracker, *separators],
            ends_run=True,
            give_up=True,
            file=arguments.file,
            odometry=arguments.odometry,
            frame_id=arguments.frame_id,
            speed=arguments.get_speed(),
        )
    if arguments.bag:
        add_node(BAG_GATE_NODE, [tracker, *separators])
    return nodes
