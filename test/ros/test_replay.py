"""The input that `ros2 bag play` produces: a clock faster than real time, and stamps that loop and jump."""

import pytest
from harness import (
    START_STAMP_NS,
    STARTUP_TIMEOUT_S,
    UPDATE_PERIOD_SAMPLES,
    get_active_azimuths_deg,
    make_audio_messages,
)
from scenes import CIRCULAR_ARRAY_4, RATE, simulate_speakers

from bnp_audition.errors import InputError
from bnp_audition.messages.conversion import NS_PER_S, get_stamp_ns
from bnp_audition.nodes.common.transport import BEST_EFFORT, make_message
from bnp_audition.nodes.launch.graph import BAG_GATE_NODE, LaunchArguments, make_bag_command, make_mobile_robot_graph

SPEECH = simulate_speakers(CIRCULAR_ARRAY_4, [60], duration_s=3)[0]


def test_bag_starts_after_the_nodes_are_active_and_may_loop_and_seek(harness):
    sources = harness.subscribe("sources")
    separated = harness.subscribe("separated")
    audio_publisher = harness.advertise("audio")
    clock_publisher = harness.advertise("/clock", "rosgraph_msgs/Clock", BEST_EFFORT)
    harness.start_graph(make_mobile_robot_graph(LaunchArguments(array=harness.array_path, bag="drive_bag")))
    assert harness.wait_for_exit(BAG_GATE_NODE, STARTUP_TIMEOUT_S) == 0
    # This process may discover the subscriptions slightly later than the gate did.
    harness.wait_until(lambda: harness.node.count_subscribers(audio_publisher.topic_name) == 2, timeout_s=2)
    harness.wait_until_active("tracker", "separator")

    source_ids = []
    for start_s in (0, 0, 60, 20):  # the start, a loop, a forward seek and a backward seek
        sources.clear()
        separated.clear()
        for message in make_audio_messages(SPEECH, first_sample=start_s * RATE):
            clock_publisher.publish(make_message("rosgraph_msgs/Clock", clock=message.header.stamp))
            harness.publish_audio([message])
        end_sample = start_s * RATE + len(SPEECH) - UPDATE_PERIOD_SAMPLES
        harness.wait_until(lambda end=end_sample: sources and 0 < sources[-1].sample - end <= UPDATE_PERIOD_SAMPLES)
        harness.wait_until(lambda end=end_sample: separated and abs(separated[-1].audio.first_sample - end) < RATE / 4)
        assert sources[0].sample == start_s * RATE + UPDATE_PERIOD_SAMPLES
        assert get_stamp_ns(sources[-1]) == START_STAMP_NS + sources[-1].sample * NS_PER_S // RATE
        assert get_active_azimuths_deg(sources[-1]) == pytest.approx([60], abs=3)
        source_ids.append(sources[-1].sources[0].id)
        assert separated[-1].source.id == source_ids[-1]
    assert len(set(source_ids)) == 4


def test_bag_command_publishes_the_clock_and_passes_the_path_as_one_argument():
    command = make_bag_command(LaunchArguments(bag="/data/-a drive; 2", speed="4"))
    assert command[:6] == ["ros2", "bag", "play", "/data/-a drive; 2", "--rate", "4.0"]
    assert command[-1] == "--clock"
    assert "--clock" not in make_bag_command(LaunchArguments(bag="drive", use_sim_time="false"))
    with pytest.raises(InputError, match="speed above 0"):
        make_bag_command(LaunchArguments(bag="drive", speed="0"))
