"""Sends one speaker through `audio_bridge`, `tracker` and `separator`, and writes result.json for `test_bridge.py`."""

import json
import sys
from pathlib import Path

import numpy as np
import rclpy
from bag_files import make_audio_common_message
from harness import BLOCK_SIZE, NodeHarness, get_active_azimuths_deg
from scenes import CIRCULAR_ARRAY_4, RATE, compute_snr_db, simulate_speakers

from bnp_audition.messages.audio_common import AudioFormat, decode_audio
from bnp_audition.messages.conversion import make_header
from bnp_audition.nodes.common.transport import BEST_EFFORT, LATCHED, RELIABLE, make_message

is_ros_drivers = sys.argv[1] == "ros-drivers"
message_name = "AudioData" if is_ros_drivers else "AudioStamped"
message_type = f"audio_common_msgs/{message_name}"
mixture, (reference,) = simulate_speakers(CIRCULAR_ARRAY_4, [60], duration_s=4)

rclpy.init()
with NodeHarness(Path.cwd()) as harness:
    sources = harness.subscribe("sources")
    separated = harness.subscribe("separated")
    voice_messages = harness.subscribe("voice", message_type)
    voice_id_lists = harness.subscribe("/humans/voices/tracked", "hri_msgs/IdsList") if is_ros_drivers else []
    input_publisher = harness.advertise("card/audio", message_type, RELIABLE if is_ros_drivers else BEST_EFFORT)
    if is_ros_drivers:
        info_type = "audio_common_msgs/AudioInfo"
        info = make_message(info_type, channels=4, sample_rate=RATE, sample_format="S16LE", coding_format="wave")
        harness.advertise("card/audio_info", info_type, LATCHED).publish(info)
    harness.start_node("audio_bridge", input_topic="card/audio", rep155=is_ros_drivers)
    harness.start_node("tracker", array=harness.array_path)
    harness.start_node("separator", array=harness.array_path)
    harness.wait_until_active("audio_bridge", "tracker", "separator")
    harness.spin_for(1)

    header = make_header(make_message, 0, "")
    for start in range(0, len(mixture), BLOCK_SIZE):
        block = mixture[start : start + BLOCK_SIZE]
        input_publisher.publish(make_audio_common_message(make_message, message_name, header, block))
        harness.spin_for(0.01)
    harness.wait_until(lambda: separated and separated[-1].audio.first_sample > 3.85 * RATE)
    harness.spin_for(0.5)

    samples = np.concatenate([decode_audio(message, AudioFormat(RATE, 1))[0][:, 0] for message in voice_messages])
    end_sample = separated[-1].audio.first_sample + len(separated[-1].audio.data)
    result = {
        "azimuths_deg": get_active_azimuths_deg(sources[-1]),
        "snr_db": compute_snr_db(samples, reference[end_sample - len(samples) : end_sample]),
        "voice_ids": voice_id_lists[-1].ids if voice_id_lists else [],
    }
    Path("result.json").write_text(json.dumps(result))
