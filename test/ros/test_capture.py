"""The `capture` node and the commands that record, on a real PulseAudio device."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from harness import get_active_azimuths_deg
from pulse_server import ARRAY_PRESET, simulate_device_audio
from scenes import RATE, compute_max_error_deg

from bnp_audition.messages.conversion import NS_PER_S, get_stamp_ns

DEAD_MICROPHONE_MESSAGE = "Microphone {} (counting from 0) is dead"
RECORDING_OPTIONS = ["--array", ARRAY_PRESET, "--device", "pulse", "--seconds", 2]


def run_command(pulse_server, *arguments, stdin=""):
    command = [sys.executable, "-m", "bnp_audition", *map(str, arguments)]
    environment = os.environ | pulse_server.environment
    return subprocess.run(command, env=environment, input=stdin, capture_output=True, text=True, timeout=120)


def start_capture(harness, pulse_server, **parameters):
    environment = pulse_server.environment
    return harness.start_node("capture", environment=environment, array=ARRAY_PRESET, device="pulse", **parameters)


def test_capture_feeds_the_tracker_and_reopens_the_device_after_a_server_restart(harness, pulse_server):
    audio_messages = harness.subscribe("audio")
    sources = harness.subscribe("sources")

    def play_until_tracked(azimuth_deg):
        pulse_server.play_audio(simulate_device_audio(azimuth_deg))
        harness.wait_until(
            lambda: sources and compute_max_error_deg(get_active_azimuths_deg(sources[-1]), [azimuth_deg]) < 3
        )

    harness.start_node("tracker", array=ARRAY_PRESET)
    harness.wait_until_active("tracker")
    start_capture(harness, pulse_server)
    harness.wait_until(lambda: audio_messages)  # the subscription must be matched before the gap
    play_until_tracked(70)
    pulse_server.stop()
    harness.wait_until(lambda: harness.get_status("capture").get("device") == "none")
    pulse_server.start()
    play_until_tracked(-120)
    harness.wait_until(lambda: harness.get_status("capture")["times reopened"] == "1")

    assert {(message.sample_rate, message.channels) for message in audio_messages} == {(RATE, 6)}
    increments = np.diff([message.first_sample for message in audio_messages])
    assert increments.min() == np.median(increments) == 1024
    assert increments.max() > RATE
    origins_s = [get_stamp_ns(message) / NS_PER_S - message.first_sample / RATE for message in audio_messages]
    assert np.ptp(origins_s) < 0.5


def test_suspended_capture_counts_the_lost_audio_and_keeps_its_stamps_current(harness, pulse_server):
    audio_messages = harness.subscribe("audio")
    process = start_capture(harness, pulse_server, block_s=0.01)
    harness.wait_until(lambda: len(audio_messages) > 50)
    process.send_signal(signal.SIGSTOP)
    harness.spin_for(3)
    process.send_signal(signal.SIGCONT)
    harness.wait_until(lambda: float(harness.get_status("capture").get("lost audio (s)", 0)) > 1)
    audio_messages.clear()
    harness.wait_until(lambda: audio_messages and time.time() - get_stamp_ns(audio_messages[-1]) / NS_PER_S < 0.5)


def test_deactivation_closes_the_device_and_reactivation_starts_a_stream_without_loss(harness, pulse_server):
    audio_messages = harness.subscribe("audio")
    start_capture(harness, pulse_server, consumers="harness", block_s=0.25)
    harness.wait_until(lambda: len(audio_messages) > 2)
    assert pulse_server.count_capture_streams() == 1

    assert harness.change_state("capture", "deactivate")
    assert pulse_server.count_capture_streams() == 0
    harness.wait_until(lambda: audio_messages[-1].last)
    audio_messages.clear()
    harness.spin_for(2)
    assert not audio_messages

    assert harness.change_state("capture", "activate")
    harness.wait_until(lambda: len(audio_messages) > 8)
    assert audio_messages[0].first_sample == 0
    status = harness.get_status("capture")
    assert (status["lost audio (s)"], status["times reopened"]) == ("0.0", "0")


@pytest.mark.parametrize(
    "native_format", ["rate=48000 format=s24le", "rate=44100 format=s24-32le", "rate=16000 format=s32le"]
)
def test_channel_order_is_preserved_for_another_native_format(native_format, pulse_server):
    pulse_server.stop()
    pulse_server.start(native_format)
    pulse_server.play_audio(simulate_device_audio(20, duration_s=20) * [1, 1, 0, 1, 1, 1])
    result = run_command(pulse_server, "check", *RECORDING_OPTIONS)
    (fault_line,) = [line for line in result.stdout.splitlines() if "Micro" in line]
    assert fault_line.startswith(DEAD_MICROPHONE_MESSAGE.format(1))


def test_commands_list_the_devices_and_reject_an_unknown_or_unsuitable_one(pulse_server, tmp_path):
    assert "'pulse': up to 32 channels at 8000, 16000" in run_command(pulse_server, "devices").stdout
    result = run_command(pulse_server, "check", "--array", ARRAY_PRESET, "--device", "ReSpeaker")
    assert result.returncode == 2
    assert "choose from 'pulse'" in result.stderr
    array_path = tmp_path / "41_channels.yaml"
    array_path.write_text("microphones: [[0, 0, 0], [0, 0.1, 0]]\nchannels: [0, 40]")
    assert "up to 32 channels" in run_command(pulse_server, "check", "--array", array_path, "--device", "pulse").stderr


def test_check_noise_and_calibrate_record_from_the_device(pulse_server, tmp_path):
    pulse_server.play_audio(simulate_device_audio(20, duration_s=30) * [1, 1, 1, 0, 1, 1])
    assert DEAD_MICROPHONE_MESSAGE.format(2) in run_command(pulse_server, "check", *RECORDING_OPTIONS).stdout
    assert run_command(pulse_server, "noise", *RECORDING_OPTIONS, "-o", tmp_path / "noise.json").returncode == 0
    assert json.loads((tmp_path / "noise.json").read_text())["version"] == 1
    result = run_command(pulse_server, "calibrate", *RECORDING_OPTIONS, "-o", tmp_path / "array.yaml", stdin="\n\n")
    assert "not about 90°" in result.stderr
