"""No input on `audio` ends a node, and the results recover within 2 s. The harness checks the former on exit."""

import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness import (
    BLOCK_SIZE,
    START_STAMP_NS,
    UPDATE_PERIOD_SAMPLES,
    get_active_azimuths_deg,
    get_message_source_ids,
    make_audio_messages,
    read_track_rows,
)
from rcl_interfaces.srv import DescribeParameters, ListParameters
from rclpy.qos import QoSProfile
from scenes import CIRCULAR_ARRAY_4, RATE, add_noise, compute_max_error_deg, compute_snr_db, simulate_speakers

from bnp_audition import api
from bnp_audition.messages.conversion import NS_PER_S, get_stamp_ns, make_header
from bnp_audition.nodes.common.transport import BEST_EFFORT, make_message
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech
from bnp_audition.writers.utterances import read_utterance_index

CONSUMERS = {"tracker": ("separator", "visualizer", "recorder"), "separator": ("recorder",)}
SPEECH = simulate_speakers(CIRCULAR_ARRAY_4, [60], duration_s=4)[0]


def start_nodes(harness, *names):
    """Start the nodes `names` with flow control, and wait until they are active and connected to each other."""
    harness.advertise("audio")
    harness.enable_flow_control()
    special_parameters = {"recorder": {"output_dir": str(harness.directory / "out")}, "dereverberator": {}}
    for name in names:
        parameters = special_parameters.get(name, {"array": harness.array_path})
        consumers = [consumer for consumer in CONSUMERS.get(name, ()) if consumer in {*harness.processes, *names}]
        harness.start_node(name, **parameters, consumers=",".join(consumers))
    harness.wait_until_active(*names)


def corrupt_messages(messages):
    """Give each of nine `messages` a different invalid field, and return them."""
    invalid_fields = [
        ("channels", 0),
        ("channels", 3),
        ("sample_rate", 0),
        ("data", [1.0] * 7),
        ("first_sample", 2**64 - 1),
        ("data", [np.nan] * 4 * BLOCK_SIZE),
        ("data", [np.inf] * 4 * BLOCK_SIZE),
        ("data", []),
        ("channels", 1024),
    ]
    for message, (name, value) in zip(messages, invalid_fields, strict=True):
        setattr(message, name, value)
    return messages


STREAM_FAULTS = {
    "loss": lambda messages: messages[:20] + messages[30:],
    "reordering": lambda messages: messages[:20] + messages[22:19:-1] + messages[23:],
    "duplication": lambda messages: messages[:30] + messages[28:],
    "corruption": lambda messages: messages[:20] + corrupt_messages(messages[20:29]) + messages[29:],
    "sample rate change": lambda messages: make_audio_messages(SPEECH[:4000], 48_000) + messages,
    "channel count change": lambda messages: (
        messages[:20] + make_audio_messages(np.zeros((4000, 7)), first_sample=20 * BLOCK_SIZE) + messages[28:]
    ),
    "seek or restart": lambda messages: messages[60:] + messages,
}


def test_results_recover_from_each_stream_fault(harness):
    sources = harness.subscribe("sources")
    separated = harness.subscribe("separated")
    start_nodes(harness, "tracker", "separator", "dereverberator", "visualizer", "recorder")
    previous_ids = set()
    for fault, inject_fault in STREAM_FAULTS.items():
        sources.clear()
        separated.clear()
        harness.publish_audio(inject_fault(make_audio_messages(SPEECH[: 3 * RATE])))
        harness.publish_audio(make_audio_messages(SPEECH[3 * RATE :], first_sample=3 * RATE, last=True))
        harness.wait_until(lambda: separated and separated[-1].audio.last and sources[-1].last)
        correct_updates = [
            message for message in sources[-15:-1] if compute_max_error_deg(get_active_azimuths_deg(message), [60]) < 3
        ]
        assert len(correct_updates) > 12, fault
        update = correct_updates[0]
        assert get_stamp_ns(update) == START_STAMP_NS + update.sample * NS_PER_S // RATE
        final_chunks = [
            message
            for message in separated
            if message.source.id == update.sources[-1].id and message.audio.first_sample > 3 * RATE
        ]
        assert len(final_chunks) > 10, fault
        assert all(np.isfinite(message.audio.data).all() for message in separated)
        source_ids = get_message_source_ids(sources)
        assert not source_ids & previous_ids, fault
        previous_ids |= source_ids
    harness.wait_until(lambda: float(harness.get_status("tracker")["lost audio (s)"]) > 0.3)
    assert 1 <= harness.read_log("tracker").count("NaN") <= 2


def test_tracker_receives_from_a_best_effort_and_then_a_reliable_publisher_under_simulated_time(harness):
    sources = harness.subscribe("sources")
    harness.start_node("tracker", array=harness.array_path, use_sim_time=True)
    for qos in (BEST_EFFORT, QoSProfile(depth=10)):
        harness.wait_until(harness.advertise("audio", qos=qos).get_subscription_count, timeout_s=120)
        harness.wait_until_active("tracker")
        harness.spin_for(1.5)
        sources.clear()
        harness.publish_audio(make_audio_messages(SPEECH), period_s=0.004)
        harness.wait_until(lambda: sources and sources[-1].sample > 3.9 * RATE)
        assert compute_max_error_deg(get_active_azimuths_deg(sources[-1]), [60]) < 3
        harness.destroy_publisher("audio")


def test_suspended_subscriber_does_not_block_the_tracker(harness):
    sources = harness.subscribe("sources")
    start_nodes(harness, "tracker", "recorder")
    harness.processes["recorder"].send_signal(signal.SIGSTOP)
    harness.publish_audio(make_audio_messages(np.tile(SPEECH, (6, 1)), last=True))
    harness.wait_until(lambda: sources and sources[-1].last)
    harness.processes["recorder"].send_signal(signal.SIGCONT)
    assert len(sources) == 6 * len(SPEECH) // UPDATE_PERIOD_SAMPLES + 1
    harness.wait_until(lambda: any(float(row["time"]) > 23.5 for row in read_track_rows(harness.directory / "out")))


def test_overloaded_separator_reports_skipped_audio_and_tracking_continues(harness):
    sources = harness.subscribe("sources")
    separated = harness.subscribe("separated")
    harness.advertise("audio")
    slow_settings = {"method": "cascade", "sampler.window_s": 1, "sampler.sweeps": 100}
    harness.start_node("tracker", array=harness.array_path)
    harness.start_node("separator", array=harness.array_path, max_delay_s=0.05, **slow_settings)
    harness.wait_until_active("tracker", "separator")
    harness.publish_audio(make_audio_messages(np.tile(SPEECH, (3, 1)), last=True))
    harness.wait_until(lambda: separated and separated[-1].audio.last, timeout_s=60)
    harness.wait_until(lambda: float(harness.get_status("separator")["skipped audio (s)"]) > 0)
    assert "slower than real time" in harness.read_log("separator")
    assert len(sources) == 3 * len(SPEECH) // UPDATE_PERIOD_SAMPLES + 1
    assert separated[-2].audio.first_sample > 11 * RATE


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)], ids=["SIGINT", "SIGKILL"]
)
def test_terminated_recorder_leaves_valid_files_that_the_next_run_preserves(signal_number, expected_status, harness):
    separated = harness.subscribe("separated")
    output_directory = harness.directory / "out"
    start_nodes(harness, "tracker", "separator", "recorder")
    # At most one second of wall-clock time may be lost, so the audio arrives in real time.
    harness.publish_audio(make_audio_messages(SPEECH), period_s=BLOCK_SIZE / RATE)
    harness.wait_until(lambda: separated[-1].audio.first_sample > 3.85 * RATE)
    harness.processes["recorder"].send_signal(signal_number)
    assert harness.processes["recorder"].wait() == expected_status
    ((file_name, start_s),) = read_utterance_index(output_directory)[1]
    assert start_s + soundfile.info(output_directory / file_name).duration > 3
    assert float(read_track_rows(output_directory)[-1]["time"]) > 3

    contents = {path: path.read_bytes() for path in output_directory.iterdir()}
    start_nodes(harness, "recorder")
    assert {path: path.read_bytes() for path in contents} == contents
    harness.wait_until((output_directory / "run_2" / "tracks.csv").exists)


def test_recorder_reports_a_full_disk_and_resumes_when_space_is_freed(harness):
    mount_point = harness.directory / "disk"
    mount_point.mkdir()
    unshare_command = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare_command, "mount", "-t", "tmpfs", "none", mount_point], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs in a user namespace is not permitted")
    mount_script = 'mount -t tmpfs -o size=600k none "$0" && head -c 500k /dev/zero > "$0/filler" && exec "$@"'
    prefix = [*unshare_command, "sh", "-c", mount_script, str(mount_point)]
    recorder = harness.start_node("recorder", prefix=prefix, output_dir=str(mount_point / "out"))
    start_nodes(harness, "tracker", "separator")
    harness.wait_until_active("recorder")
    harness.publish_audio(make_audio_messages(SPEECH))
    harness.wait_until(lambda: "cannot be written" in harness.get_status("recorder")["message"])

    tmpfs_root = Path(f"/proc/{recorder.pid}/root{mount_point}")  # the mount is visible only in the recorder's root
    output_directory = tmpfs_root / "out"
    (tmpfs_root / "filler").unlink()
    harness.publish_audio(make_audio_messages(SPEECH, first_sample=len(SPEECH), last=True))
    harness.wait_until(lambda: float(read_track_rows(output_directory)[-1]["time"]) > 7.9)

    def read_durations_s():
        utterances = read_utterance_index(output_directory)[1]
        return [soundfile.info(output_directory / file_name).duration for file_name, _ in utterances]

    harness.wait_until(lambda: read_durations_s()[-1] > 3.5)
    assert read_durations_s()[0] > 0.5


def test_dead_microphone_is_reported_in_diagnostics_and_on_sources(harness):
    sources = harness.subscribe("sources")
    start_nodes(harness, "tracker")
    harness.publish_audio(make_audio_messages(SPEECH * [1, 0, 1, 1]))
    harness.wait_until(lambda: harness.get_status("tracker")["channel health"] == "1 dead")
    harness.wait_until(lambda: sources[-1].sample > 3.9 * RATE)
    assert "Microphone 1 (counting from 0) is dead" in harness.get_status("tracker")["message"]
    assert list(sources[-1].left_out) == [1]
    assert get_active_azimuths_deg(sources[-1]) == pytest.approx([60], abs=3)


def test_parameters_are_described_validated_and_applied_at_run_time(harness):
    sources = harness.subscribe("sources")
    invalid_array_path = harness.directory / "mm.yaml"
    invalid_array_path.write_text("microphones: [[32, 0, 0], [0, 32, 0]]")
    harness.advertise("audio")
    harness.start_node("tracker", array=str(invalid_array_path))
    harness.wait_until_active("tracker")
    harness.publish_audio(make_audio_messages(SPEECH[:RATE]))
    harness.wait_until(lambda: "millimeters" in harness.get_status("tracker")["message"])

    names = harness.call_service(ListParameters, "tracker/list_parameters").result.names
    response = harness.call_service(DescribeParameters, "tracker/describe_parameters", names=names)
    descriptors = {descriptor.name: descriptor for descriptor in response.descriptors}
    undescribed_names = {name for name, descriptor in descriptors.items() if not descriptor.description}
    assert undescribed_names <= {"use_sim_time", "start_type_description_service"}
    assert descriptors["hold_s"].floating_point_range[0].to_value == 5

    for values in ({"hold_s": 99}, {"hold_s": "long"}, {"method": "magic"}, {"exclude_deg": "10"}, {"array": "none"}):
        assert not harness.set_parameters("tracker", **values).successful
    assert harness.set_parameters("tracker", array=harness.array_path).successful
    for index, (exclude_deg, expected_deg) in enumerate([("", [60]), ([30, 90], [])], 1):
        assert harness.set_parameters("tracker", exclude_deg=exclude_deg).successful
        harness.publish_audio(make_audio_messages(SPEECH, first_sample=index * len(SPEECH)))
        harness.wait_until(lambda index=index: sources and sources[-1].sample > (index + 0.98) * len(SPEECH))
        assert get_active_azimuths_deg(sources[-1]) == pytest.approx(expected_deg, abs=3)


def test_gyroscope_preserves_the_source_id_through_a_turn(harness):
    sources = harness.subscribe("sources")
    imu_publisher = harness.advertise("imu", "sensor_msgs/Imu")
    start_nodes(harness, "tracker")
    azimuths_deg = np.interp(np.linspace(0, 7, 141), [2.5, 4], [120, 0])
    speech = gate_signal(load_speech(0, 7, RATE), RATE, (0, 2), (4.5, 7))
    audio = add_noise(simulate_plane_wave(speech, CIRCULAR_ARRAY_4, RATE, azimuths_deg), CIRCULAR_ARRAY_4)
    for message in make_audio_messages(audio, last=True):
        imu_message = make_message("sensor_msgs/Imu", header=make_header(make_message, get_stamp_ns(message), "imu"))
        if 2.5 < message.first_sample / RATE < 4:
            imu_message.angular_velocity.z = np.radians(80)
        imu_publisher.publish(imu_message)
        harness.publish_audio([message], period_s=0.004)
    harness.wait_until(lambda: sources[-1].last)
    assert get_message_source_ids(sources) == {1}


def test_dereverberator_matches_the_api_and_can_feed_a_tracker(harness):
    dereverberated = harness.subscribe("dereverberated")
    sources = harness.subscribe("sources")
    harness.start_node("tracker", "-r", "audio:=dereverberated", array=harness.array_path)
    start_nodes(harness, "dereverberator")
    harness.wait_until_active("tracker")
    harness.publish_audio(make_audio_messages(SPEECH, last=True))
    harness.wait_until(lambda: dereverberated and dereverberated[-1].last and sources and sources[-1].last)
    audio = np.concatenate([message.data for message in dereverberated]).reshape(-1, 4)
    assert compute_snr_db(audio, api.dereverberate(SPEECH, rate=RATE, stream=True) + 1e-12) > 50
    assert get_active_azimuths_deg(sources[-2]) == pytest.approx([60], abs=3)
