"""The lifecycle of the nodes, through the services `get_state` and `change_state`, and their exit statuses."""

import re
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import (
    STARTUP_TIMEOUT_S,
    get_active_azimuths_deg,
    get_message_source_ids,
    make_audio_messages,
    make_playback_arguments,
    read_track_rows,
)
from scenes import CIRCULAR_ARRAY_4, RATE, simulate_speakers

from bnp_audition.nodes.launch.graph import make_mobile_robot_graph

SPEECH = simulate_speakers(CIRCULAR_ARRAY_4, [60], duration_s=3.2)[0]  # a whole number of update periods

parametrize_signals = pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"]
)


def has_sigterm_handler(process):
    caught_mask = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return bool(int(caught_mask, 16) & 1 << (signal.SIGTERM - 1))


def test_node_activates_itself_only_after_its_consumer_is_told_to_activate(harness):
    audio_publisher = harness.advertise("audio")
    harness.start_node("tracker", array=harness.array_path, consumers="visualizer")
    harness.start_node("visualizer", array=harness.array_path, autostart=False)
    harness.wait_until(lambda: harness.get_state("tracker") == "inactive")
    for consumer_state, transition in (("unconfigured", "configure"), ("inactive", "activate")):
        harness.spin_for(1)
        assert (harness.get_state("tracker"), harness.get_state("visualizer")) == ("inactive", consumer_state)
        assert audio_publisher.get_subscription_count() == 0
        assert harness.change_state("visualizer", transition)
    assert harness.get_state("visualizer") == "active"
    harness.wait_until(lambda: harness.get_state("tracker") == "active")
    harness.wait_until(audio_publisher.get_subscription_count)


def test_transition_that_is_invalid_in_the_current_state_fails_and_the_node_continues(harness):
    harness.start_node("visualizer", array=harness.array_path)
    harness.wait_until_active("visualizer")
    for transition in ("configure", "activate", "cleanup"):
        assert not harness.change_state("visualizer", transition)
    assert harness.get_state("visualizer") == "active"


def test_deactivation_ends_the_output_and_reactivation_resumes_with_new_ids(harness):
    names = ("separator", "tracker")
    sources = harness.subscribe("sources")
    separated = harness.subscribe("separated")
    harness.advertise("audio")
    harness.enable_flow_control()
    harness.start_node("separator", array=harness.array_path, consumers="harness")
    harness.start_node("tracker", array=harness.array_path, consumers="separator,harness")
    previous_ids = set()
    for index, transitions in enumerate([[], ["activate"], ["cleanup", "configure", "activate"]]):
        for name in names:
            for transition in transitions:
                assert harness.change_state(name, transition)
        harness.wait_until_active(*names)
        first_sample = 2 * index * len(SPEECH)
        end_sample = first_sample + len(SPEECH)
        harness.publish_audio(make_audio_messages(SPEECH, first_sample=first_sample))
        harness.wait_until(lambda end=end_sample: sources and sources[-1].sample == end)
        harness.wait_until(lambda end=end_sample: separated and separated[-1].audio.first_sample > end - RATE / 4)
        assert get_active_azimuths_deg(sources[-1]) == pytest.approx([60], abs=3)
        source_ids = get_message_source_ids(sources)
        assert not source_ids & previous_ids
        assert {message.source.id for message in separated} == source_ids
        previous_ids |= source_ids
        assert not separated[-1].end_of_utterance
        harness.diagnostics.clear()
        harness.wait_until_active(*names)
        assert [harness.get_status(name)["lost audio (s)"] for name in names] == ["0.0", "0.0"]

        for name in names:
            assert harness.change_state(name, "deactivate")
            assert harness.get_state(name) == "inactive"
        harness.wait_until(lambda: separated[-1].end_of_utterance)
        sources.clear()
        separated.clear()
        harness.publish_audio(make_audio_messages(SPEECH, first_sample=end_sample))
        harness.wait_until(lambda: all(harness.get_status(name)["active"] == "False" for name in names))
        assert not sources
        assert not separated
    assert not any("lost" in harness.read_log(name) for name in names)


@pytest.mark.parametrize("interruption", ["reactivation", "parameter change"])
def test_file_is_played_to_its_end_after_the_tracker_restarts_its_stream(interruption, harness, tmp_path):
    sources = harness.subscribe("sources")
    audio = np.tile(SPEECH, (5, 1))
    harness.start_graph(make_mobile_robot_graph(make_playback_arguments(tmp_path, audio, speed="3")))
    harness.get_state("tracker")
    harness.wait_until(lambda: sources and sources[-1].sample > 4 * RATE, STARTUP_TIMEOUT_S)
    if interruption == "reactivation":
        assert harness.change_state("tracker", "deactivate")
        harness.spin_for(1.5)  # the player reaches its maximum lead, and pauses
        assert harness.change_state("tracker", "activate")
    else:
        assert harness.set_parameters("tracker", method="auto").successful
        assert harness.set_parameters("separator", high_hz=4000).successful
    assert (harness.wait_for_exit("player"), harness.wait_for_exit("recorder")) == (0, 0)
    rows = read_track_rows(tmp_path / "out")
    assert rows[0]["id"] != rows[-1]["id"]
    assert float(rows[-1]["time"]) == pytest.approx(len(audio) / RATE, abs=0.1)


@pytest.mark.parametrize(
    "transitions",
    [["unconfigured_shutdown"], ["configure", "inactive_shutdown"], ["configure", "activate", "active_shutdown"]],
    ids=lambda transitions: transitions[-1],
)
def test_shutdown_transition_exits_with_status_0(transitions, harness):
    harness.start_node("separator", array=harness.array_path, autostart=False)
    for transition in transitions:
        assert harness.change_state("separator", transition)
    assert harness.wait_for_exit("separator") == 0


@parametrize_signals
@pytest.mark.parametrize("phase", ["importing", "compiling", "inactive"])
def test_signal_before_activation_exits_with_status_0(phase, signal_number, harness, tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "empty_cache")} if phase == "compiling" else {}
    process = harness.start_node("tracker", environment=environment, array=harness.array_path, consumers="absent")
    if phase == "importing":
        harness.wait_until(lambda: has_sigterm_handler(process))
    elif phase == "compiling":
        harness.wait_until(lambda: "Compiling" in harness.read_log("tracker"), timeout_s=60)
        harness.spin_for(1)
    else:
        harness.wait_until(lambda: harness.get_state("tracker") == "inactive")
    process.send_signal(signal_number)
    assert harness.wait_for_exit("tracker", timeout_s=10) == 0
    assert "Exception ignored" not in harness.read_log("tracker")


@parametrize_signals
def test_repeated_signal_while_processing_exits_each_node_with_status_0(signal_number, harness, tmp_path):
    separated = harness.subscribe("separated")
    harness.start_node("dereverberator")
    harness.start_graph(make_mobile_robot_graph(make_playback_arguments(tmp_path, np.tile(SPEECH, (20, 1)), speed="1")))
    harness.wait_until_active(*harness.processes)
    harness.wait_until(lambda: separated)
    for _ in range(2):  # under `ros2 launch`, both the terminal and the launch process send Ctrl-C
        for process in harness.processes.values():
            process.send_signal(signal_number)
        harness.spin_for(0.1)
    statuses = {name: harness.wait_for_exit(name) for name in harness.processes}
    assert statuses == dict.fromkeys(harness.processes, 0)


@pytest.mark.parametrize(("name", "value"), [("hold_s", 99.0), ("autostart", "later"), ("consumers", [1, 2])])
def test_invalid_parameter_exits_with_status_2_and_is_named(name, value, harness):
    harness.start_node("tracker", array=harness.array_path, **{name: value})
    assert harness.wait_for_exit("tracker", STARTUP_TIMEOUT_S) == 2
    assert name in harness.read_log("tracker").splitlines()[-1]
