"""The graphs of the launch files, started without `launch`."""

import subprocess
import sys

import numpy as np
import pytest
import yaml
from harness import (
    compute_min_snr_db,
    get_active_azimuths_deg,
    make_playback_arguments,
    read_track_rows,
)
from rcl_interfaces.srv import ListParameters
from rclpy.serialization import deserialize_message
from rosbags.highlevel import AnyReader
from scenes import CIRCULAR_ARRAY_4, RATE, add_noise, compute_max_error_deg, simulate_speakers, write_scene

from bnp_audition.errors import InputError
from bnp_audition.nodes.common.transport import get_message_class
from bnp_audition.nodes.launch.graph import (
    LaunchArguments,
    get_config_path,
    make_mobile_robot_graph,
    make_stereo_graph,
    make_tracking_graph,
)
from bnp_audition.simulation.free_field import make_stereo_array, simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech
from bnp_audition.writers.utterances import read_utterance_index


@pytest.mark.parametrize("method", ["dpar", "music"])
def test_method_argument_is_routed_to_the_tracker_or_the_separator(method, harness, tmp_path):
    mixture, references = simulate_speakers(CIRCULAR_ARRAY_4, [40], duration_s=4.7)
    assert harness.run_graph(make_mobile_robot_graph(make_playback_arguments(tmp_path, mixture, method=method))) == 0
    assert compute_min_snr_db(tmp_path / "out", references) > 3
    assert (read_track_rows(tmp_path / "out")[0]["level_db"] == "nan") == (method == "music")


def test_played_odometry_preserves_the_source_id_through_a_turn(harness, tmp_path):
    times_s = np.linspace(0, 7, 141)
    yaws_deg = np.interp(times_s, [2.5, 4], [0, 120])
    speech = gate_signal(load_speech(0, 7, RATE), RATE, (0, 2), (4.5, 7))
    audio = add_noise(simulate_plane_wave(speech, CIRCULAR_ARRAY_4, RATE, 120 - yaws_deg), CIRCULAR_ARRAY_4)
    poses = np.column_stack([times_s, np.zeros((len(times_s), 2)), yaws_deg + 150])
    np.savetxt(tmp_path / "odom.csv", poses, "%f", ",", header="time,x,y,yaw_deg")
    arguments = make_playback_arguments(tmp_path, audio, odometry=str(tmp_path / "odom.csv"))
    assert harness.run_graph(make_tracking_graph(arguments)) == 0
    rows = read_track_rows(tmp_path / "out")
    assert {row["id"] for row in rows} == {"1"}
    assert float(rows[-1]["azimuth_deg"]) == pytest.approx(0, abs=3)


@pytest.mark.parametrize("method", ["", "kde"])
def test_stereo_graph_publishes_mirror_image_markers_and_an_azimuth_image(method, harness, tmp_path):
    sources = harness.subscribe("sources")
    marker_arrays = harness.subscribe("markers", "visualization_msgs/MarkerArray")
    images = harness.subscribe("spectrum_image", "sensor_msgs/Image")
    array = make_stereo_array(0.06)
    speech = gate_signal(load_speech(0, 6, RATE), RATE, (0, 3))
    audio = add_noise(simulate_plane_wave(speech, array, RATE, 35), array)
    arguments = make_playback_arguments(tmp_path, audio, array, speed="2", method=method)
    assert harness.run_graph(make_stereo_graph(arguments)) == 0
    update = next(message for message in sources if message.sample > 2.5 * RATE)
    assert compute_max_error_deg(get_active_azimuths_deg(update), [35]) < 3

    markers = [marker for marker_array in marker_arrays for marker in marker_array.markers]
    added = [marker for marker in markers if marker.action == marker.ADD]
    arrow_azimuths_deg = {
        marker.ns: np.degrees(np.arctan2(marker.points[1].y, marker.points[1].x)) for marker in markers if marker.points
    }
    assert (arrow_azimuths_deg["sources"], arrow_azimuths_deg["mirror_images"]) == pytest.approx((35, 145), abs=4)
    assert {marker.text for marker in added if marker.ns == "ids"} == {"1"}
    assert len({(marker.color.r, marker.color.g) for marker in added if marker.ns == "sources"}) == 1
    assert {marker.ns for marker in markers if marker.action == marker.DELETE} == {"sources", "ids", "mirror_images"}
    assert [marker.ns for marker in marker_arrays[-1].markers] == ["microphones"]

    pixels = np.reshape(images[-1].data, (images[-1].height, images[-1].width, 3))
    most_saturated_row = np.ptp(pixels, axis=2).sum(axis=1).argmax()
    assert abs(most_saturated_row - (180 - 35) / 2) < 3


def test_channel_count_mismatch_is_logged_once_and_the_run_ends(harness, tmp_path):
    harness.run_graph(make_mobile_robot_graph(make_playback_arguments(tmp_path, np.zeros((RATE, 3)))))
    assert harness.read_log("tracker").count("has 3 channels but the array has 4") == 1
    assert not read_utterance_index(tmp_path / "out")


def test_missing_file_ends_the_run_with_status_2(harness):
    assert harness.run_graph(make_tracking_graph(LaunchArguments(array=harness.array_path, file="missing.wav"))) == 2
    assert "No such file" in harness.read_log("player")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [({"file": "a.wav", "device": "b"}, "choose one"), ({"params_file": "missing.yaml"}, "does not exist")],
)
def test_invalid_launch_arguments_are_rejected(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make_tracking_graph(LaunchArguments(**arguments))


def test_shipped_yaml_files_contain_only_declared_parameters(harness):
    for name in ("tracker", "separator", "stereo_doa"):
        harness.start_node(name, autostart=False)
    paths = list(get_config_path("tracking.yaml").parent.glob("*.yaml"))
    assert paths
    for path in paths:
        for node_pattern, section in yaml.safe_load(path.read_text()).items():
            response = harness.call_service(ListParameters, f"{node_pattern.removeprefix('/**/')}/list_parameters")
            assert set(section["ros__parameters"]) <= set(response.result.names), path


def test_rclpy_deserializes_the_bag_that_track_writes(run_command, tmp_path):
    mixture, _ = simulate_speakers(CIRCULAR_ARRAY_4, [40], duration_s=1)
    recording_path, array_path = write_scene(tmp_path, mixture, CIRCULAR_ARRAY_4)
    run_command("track", recording_path, "--array", array_path, "--bag", tmp_path / "bag")
    with AnyReader([tmp_path / "bag"]) as reader:
        last_messages = {
            connection.topic: deserialize_message(data, get_message_class(connection.msgtype))
            for connection, _, data in reader.messages()
        }
    assert get_active_azimuths_deg(last_messages["/sources"]) == pytest.approx([40], abs=2)
    assert last_messages["/markers"].markers[-1].text == "1"


def test_demo_separates_the_speaker_from_the_music(tmp_path):
    pytest.importorskip("pyroomacoustics", reason="room simulation requires `pip install pyroomacoustics`")
    command = [sys.executable, "-m", "bnp_audition", "demo", "-o", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.strip().endswith("report.html"), result.stderr
    assert "Running the player" in result.stderr
    final_probabilities = {row["id"]: float(row["speech_probability"]) for row in read_track_rows(tmp_path / "result")}
    assert sorted(map(round, final_probabilities.values())) == [0, 1]
    assert len(read_utterance_index(tmp_path / "result")) == 2
