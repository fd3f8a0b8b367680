"""Each shipped launch configuration gives the tracks and the audio of the matching command.

The nodes load the installed YAML files through `--params-file`, and the command's options derive from the same files.
"""

import itertools
import json

import numpy as np
import soundfile
import yaml
from harness import (
    UPDATE_PERIOD_SAMPLES,
    compute_min_snr_db,
    make_playback_arguments,
    read_source_signals,
    read_track_rows,
)
from scenes import CIRCULAR_ARRAY_4, CIRCULAR_ARRAY_8, RATE, simulate_speakers

from bnp_audition import api
from bnp_audition.nodes.launch.graph import (
    get_config_path,
    make_mobile_robot_graph,
    make_stereo_graph,
    make_tracking_graph,
)
from bnp_audition.nodes.launch.processes import run_graph_locally

DURATION_S = 6.01  # not a multiple of the block size
REPEATED_OPTIONS = {
    "exclude_deg": "--exclude-deg",
    "noise_directions_deg": "--noise-direction-deg",
    "ranges_deg": "--range-deg",
}
"""The parameters that list pairs of angles, and the option that takes one such pair."""


def load_parameters(node_name, *file_names):
    """Return the parameters of `node_name` in the shipped `file_names`. A later file overrides an earlier one."""
    parameters = {}
    for file_name in file_names:
        sections = yaml.safe_load(get_config_path(file_name).read_text())
        parameters |= sections.get(f"/**/{node_name}", {}).get("ros__parameters", {})
    assert parameters
    return parameters


def parse_angle_pairs(text):
    return list(itertools.batched(map(float, text.replace(",", " ").split()), 2))


def convert_to_options(parameters):
    """Return the options for ROS `parameters` or launch arguments. The command rejects one that has no option."""
    options = []
    for name, value in parameters.items():
        if name in REPEATED_OPTIONS:
            options += [f"{REPEATED_OPTIONS[name]}={first},{second}" for first, second in parse_angle_pairs(value)]
        else:
            options.append(f"--{name.replace('_', '-')}={value}")
    return options


def read_track_values(directory):
    return np.array([list(row.values()) for row in read_track_rows(directory)], float)


def assert_tracks_match_command(run_command, directory, arguments, parameters):
    options = ["--array", arguments.array, *convert_to_options(parameters)]
    result = run_command("track", arguments.file, *options, "-o", directory / "tracks.csv")
    assert result.exit_status == 0, result.stderr
    expected = read_track_values(directory)
    expected = expected[np.rint(expected[:, 0] * RATE) % UPDATE_PERIOD_SAMPLES == 0]  # the node publishes only these
    actual = read_track_values(directory / "out")
    assert len(actual) > DURATION_S * RATE / UPDATE_PERIOD_SAMPLES / 2
    np.testing.assert_array_equal(actual[:, :2], expected[:, :2])
    np.testing.assert_allclose(actual, expected, atol=0.11)  # the table rounds the level to 0.1 dB


def assert_signals_match(directory, expected_signals):
    signals = read_source_signals(directory / "out", round(DURATION_S * RATE))
    assert signals
    assert signals.keys() == expected_signals.keys()
    for source_id, signal in signals.items():
        np.testing.assert_allclose(signal, expected_signals[source_id], atol=1e-4)


def assert_mobile_robot_matches_commands(run_command, directory, arguments, launch_arguments):
    tracker_parameters = load_parameters("tracker", "mobile_robot.yaml") | launch_arguments
    assert_tracks_match_command(run_command, directory, arguments, tracker_parameters)
    assert tracker_parameters["method"] == "auto", "`separate --stream` has no option for the tracker's method"
    options = convert_to_options(tracker_parameters | load_parameters("separator", "mobile_robot.yaml"))
    output_directory = directory / "command"
    result = run_command(
        "separate", arguments.file, "--array", arguments.array, "--stream", *options, "-o", output_directory
    )
    assert result.exit_status == 0, result.stderr
    sources = json.loads((output_directory / "sources.json").read_text())["sources"]
    expected_signals = {source["id"]: soundfile.read(output_directory / source["file"])[0] for source in sources}
    assert_signals_match(directory, expected_signals)


def test_tracking_matches_the_command(harness, run_command, tmp_path):
    arguments = make_playback_arguments(tmp_path, simulate_speakers(CIRCULAR_ARRAY_4, [40, -100], DURATION_S)[0])
    assert harness.run_graph(make_tracking_graph(arguments)) == 0
    assert_tracks_match_command(run_command, tmp_path, arguments, load_parameters("tracker", "tracking.yaml"))


def test_stereo_matches_the_command(harness, run_command, tmp_path):
    arguments = make_playback_arguments(tmp_path, simulate_speakers(CIRCULAR_ARRAY_4, [10, 80], DURATION_S)[0])
    assert harness.run_graph(make_stereo_graph(arguments)) == 0
    parameters = load_parameters("stereo_doa", "stereo.yaml") | {"pair": "0,1"}
    assert_tracks_match_command(run_command, tmp_path, arguments, parameters)


def test_mobile_robot_matches_the_commands(harness, run_command, tmp_path):
    mixture, references = simulate_speakers(CIRCULAR_ARRAY_4, [40, -100], DURATION_S)
    arguments = make_playback_arguments(tmp_path, mixture)
    assert harness.run_graph(make_mobile_robot_graph(arguments)) == 0
    assert_mobile_robot_matches_commands(run_command, tmp_path, arguments, {})
    assert compute_min_snr_db(tmp_path / "out", references) > 6


def test_mobile_robot_with_a_microphone_pair_matches_the_commands(run_command, tmp_path):
    """This uses the demo's runner, because the YAML's noise direction changes the result only for a linear array."""
    mixture, _ = simulate_speakers(CIRCULAR_ARRAY_8, [40, -30], DURATION_S)
    arguments = make_playback_arguments(tmp_path, mixture, CIRCULAR_ARRAY_8, pair="2,6")
    run_graph_locally(make_mobile_robot_graph(arguments), timeout_s=240)
    assert_mobile_robot_matches_commands(run_command, tmp_path, arguments, {"pair": "2,6"})


def test_mobile_robot_with_odometry_and_mounting_matches_the_commands(harness, run_command, tmp_path):
    # The player resamples the poses at its block rate, which is exact for a constant yaw rate.
    times_s = np.linspace(0, DURATION_S, 121)
    yaws_deg = 20 * times_s
    poses = np.column_stack([times_s, np.zeros((len(times_s), 2)), yaws_deg])
    np.savetxt(tmp_path / "odom.csv", poses, "%.9f", ",", header="time,x,y,yaw_deg")
    # The array is upside down, so the azimuths increase with the yaw.
    mixture, _ = simulate_speakers(CIRCULAR_ARRAY_4, [40 + yaws_deg, -100 + yaws_deg], DURATION_S)
    launch_arguments = {"odometry": str(tmp_path / "odom.csv"), "mount_rpy_deg": "180,0,30"}
    arguments = make_playback_arguments(tmp_path, mixture, **launch_arguments)
    assert harness.run_graph(make_mobile_robot_graph(arguments)) == 0
    assert_mobile_robot_matches_commands(run_command, tmp_path, arguments, launch_arguments)


def test_mobile_robot_with_light_yaml_matches_the_api(harness, run_command, tmp_path):
    mixture, _ = simulate_speakers(CIRCULAR_ARRAY_4, [40, -100], DURATION_S)
    arguments = make_playback_arguments(tmp_path, mixture, params_file=str(get_config_path("light.yaml")))
    assert harness.run_graph(make_mobile_robot_graph(arguments)) == 0
    tracker_parameters = load_parameters("tracker", "mobile_robot.yaml", "light.yaml")
    assert_tracks_match_command(run_command, tmp_path, arguments, tracker_parameters)

    parameters = load_parameters("separator", "mobile_robot.yaml", "light.yaml")
    robot = api.Robot(
        noise_directions=[api.Direction(*pair) for pair in parse_angle_pairs(parameters.pop("noise_directions_deg"))],
        excluded=[api.Sector(*pair) for pair in parse_angle_pairs(tracker_parameters["exclude_deg"])],
    )
    ranges = [api.Sector(*pair) for pair in parse_angle_pairs(parameters.pop("ranges_deg"))]
    method = parameters.pop("method")
    settings = api.FollowingSettings(**parameters)
    assert settings != api.FollowingSettings()
    separation = api.separate(
        arguments.file, arguments.array, stream=True, method=method, robot=robot, ranges=ranges, settings=settings
    )
    assert_signals_match(tmp_path, {source.id: source.audio for source in separation.sources})
