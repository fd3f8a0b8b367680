"""The installed example nodes."""

import importlib.util
import re

import numpy as np
import pytest
from harness import make_audio_messages
from scenes import CIRCULAR_ARRAY_4, RATE, add_noise

from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech, synthesize_music


def test_turn_to_talker_turns_toward_speech_and_ignores_music(harness):
    music = simulate_plane_wave(synthesize_music(10, RATE, np.random.default_rng(1)), CIRCULAR_ARRAY_4, RATE, -80)
    speech = simulate_plane_wave(gate_signal(load_speech(0, 10, RATE), RATE, (5, 10)), CIRCULAR_ARRAY_4, RATE, 70)
    audio_messages = make_audio_messages(add_noise(music + speech, CIRCULAR_ARRAY_4))
    twists = harness.subscribe("cmd_vel", "geometry_msgs/Twist")
    harness.advertise("audio")
    harness.start_node("turn_to_talker.py")
    harness.start_node("tracker", array=harness.array_path, consumers="turn_to_talker")
    harness.wait_until_active("tracker")
    harness.wait_until(lambda: twists)
    harness.publish_audio(audio_messages, period_s=0.005)
    yaw_rates = [twist.angular.z for twist in twists]
    assert min(yaw_rates) == 0
    assert np.median(yaw_rates[-20:]) == pytest.approx(1)
    harness.wait_until(lambda: twists[-1].angular.z == 0)


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="requires `pip install torch transformers`")
def test_transcribe_prints_the_id_azimuth_and_text_of_each_utterance(harness):
    images = [
        simulate_plane_wave(load_speech(speaker_index, 6, RATE), CIRCULAR_ARRAY_4, RATE, azimuth_deg)
        for speaker_index, azimuth_deg in enumerate([70, -50])
    ]
    harness.advertise("audio")
    harness.enable_flow_control()
    harness.start_node("transcribe.py", model="openai/whisper-tiny")
    harness.start_node("separator", array=harness.array_path, consumers="transcribe")
    harness.start_node("tracker", array=harness.array_path, consumers="separator")
    harness.wait_until_active("tracker", "separator")
    harness.publish_audio(make_audio_messages(add_noise(sum(images), CIRCULAR_ARRAY_4), last=True))

    def parse_transcripts():
        return re.findall(r"^(\d) at (-?\d+)°: (.*)$", harness.read_log("transcribe.py"), re.MULTILINE)

    harness.wait_until(lambda: len(parse_transcripts()) == 2, timeout_s=120)
    source_ids, azimuths_deg, texts = zip(*sorted(parse_transcripts(), key=lambda row: -int(row[1])), strict=True)
    assert set(source_ids) == {"1", "2"}
    assert list(map(int, azimuths_deg)) == pytest.approx([70, -50], abs=3)
    assert "kitchen table" in texts[0]
    assert "weather" in texts[1]
