"""Reading and writing bags."""

import json
import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import astuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bag_files import BLOCK_SIZE, START_NS, open_bag_writer, write_bag
from rosbags.highlevel import AnyReader
from scenes import CIRCULAR_ARRAY_4, RATE, add_noise, get_source_ids, simulate_speakers, write_scene

from bnp_audition import api
from bnp_audition.messages.audio_common import AudioFormat, decode_audio
from bnp_audition.messages.conversion import (
    NS_PER_S,
    get_stamp_ns,
    make_audio_message,
    make_header,
    parse_chunk_message,
    parse_update_message,
)
from bnp_audition.messages.typestore import make_typestore
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.signals import gate_signal, load_speech

RELEASED_BAG = Path(__file__).parent / "data" / "0.1.0" / "bag"
"""Written by release 0.1.0. Never regenerate it: it represents the bags that users already have."""


@pytest.fixture(scope="module")
def audio():
    return simulate_speakers(CIRCULAR_ARRAY_4, [65], duration_s=2)[0]


def read_samples(path, **options):
    return np.concatenate(list(api.open_recording(path, **options).read_blocks(1000)))


def write_bag_with_gap(path, gap_length, *, gap_in_stamps=True):
    """Write a two-channel block of 0.25, a gap of `gap_length` samples, and a block of 0.5."""
    with open_bag_writer(path) as (make_message, write_message):
        for first_sample, value in ((0, 0.25), (BLOCK_SIZE + gap_length, 0.5)):
            elapsed_samples = first_sample if gap_in_stamps else min(first_sample, BLOCK_SIZE)
            stamp_ns = START_NS + elapsed_samples * NS_PER_S // RATE
            header = make_header(make_message, stamp_ns, "microphones")
            block = np.full((BLOCK_SIZE, 2), value)
            write_message("/audio", stamp_ns, make_audio_message(make_message, header, RATE, first_sample, block))
    return path


@pytest.mark.parametrize(("storage", "has_definitions"), [("MCAP", True), ("SQLITE3", True), ("SQLITE3", False)])
@pytest.mark.parametrize("message_type", ["AudioFrame", "AudioStamped", "AudioDataStamped", "AudioData"])
def test_ros2_bag_returns_its_samples(audio, storage, has_definitions, message_type, tmp_path):
    coding_format = "wave" if message_type in ("AudioDataStamped", "AudioData") else None
    bag = write_bag(tmp_path / "bag", audio, message_type, storage=storage, coding_format=coding_format)
    if not has_definitions:  # Humble records bags without message definitions
        with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
            database.execute("DELETE FROM message_definitions")
    for path in (bag, next(bag.glob("bag.*"))):
        np.testing.assert_allclose(read_samples(path), audio, atol=2e-5)


def test_ros1_bag_without_audio_info_requires_audio_format_option(audio, tmp_path, run_command, run_rejected_command):
    bag = write_bag(tmp_path / "old.bag", audio, "AudioData")
    _, array_path = write_scene(tmp_path, audio, CIRCULAR_ARRAY_4)
    assert "--audio-format" in run_rejected_command("locate", bag, "--array", array_path)
    result = run_command("locate", bag, "--array", array_path, "--audio-format", "16000,4,S16LE", "--json")
    assert json.loads(result.stdout)["sources"][0]["azimuth_deg"] == pytest.approx(65, abs=2)


def test_lost_blocks_of_selected_topic_are_read_as_silence(audio, tmp_path):
    bag = write_bag(tmp_path / "bag", audio, topics=("/left", "/right"), lost_block_indices=(3, 4))
    with pytest.raises(api.InputError, match="--topic"):
        read_samples(bag)
    expected = audio.copy()
    expected[3 * BLOCK_SIZE : 5 * BLOCK_SIZE] = 0
    np.testing.assert_array_equal(read_samples(bag, topic="left"), expected)


def test_long_gap_is_read_as_silence_and_later_samples_keep_their_times(tmp_path):
    gap_length = 90 * RATE + 7
    recording = api.open_recording(write_bag_with_gap(tmp_path / "bag", gap_length))
    expected = np.repeat([0.25, 0, 0.5], [BLOCK_SIZE, gap_length, BLOCK_SIZE])
    blocks = list(recording.read_blocks(1000))
    assert {len(block) for block in blocks[:-1]} == {1000}
    np.testing.assert_array_equal(np.concatenate(blocks), np.column_stack([expected, expected]))
    assert recording.sample_count == len(expected)


def test_one_hour_gap_is_read_in_bounded_memory(tmp_path):
    gap_length = 3600 * RATE  # 460 MB of float32
    blocks = api.open_recording(write_bag_with_gap(tmp_path / "bag", gap_length)).read_blocks(RATE)
    tracemalloc.start()
    try:
        sample_count = sum(len(block) for block in blocks)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sample_count == gap_length + 2 * BLOCK_SIZE
    assert peak_bytes < 20e6


def test_gap_over_one_hour_is_rejected_when_bag_is_opened(tmp_path):
    bag = write_bag_with_gap(tmp_path / "bag", 3601 * RATE)
    with pytest.raises(api.InputError, match=r"gap of 3601\.0 s .* at most 3600 s"):
        api.open_recording(bag)


def test_corrupt_first_sample_is_rejected_before_any_silence_is_read(tmp_path):
    bag = write_bag_with_gap(tmp_path / "bag", 2**63, gap_in_stamps=False)
    with pytest.raises(api.InputError, match="check first_sample"):
        next(api.open_recording(bag).read_blocks(RATE))


def test_mp3_and_truncated_bags_are_rejected(audio, tmp_path):
    with pytest.raises(api.InputError, match="format:=wave"):
        read_samples(write_bag(tmp_path / "mp3", audio, "AudioData", coding_format="mp3"))
    (tmp_path / "truncated.mcap").write_bytes((tmp_path / "mp3" / "mp3.mcap").read_bytes()[:5000])
    with pytest.raises(api.InputError, match="cannot be read as a bag"):
        read_samples(tmp_path / "truncated.mcap")


def test_bag_odometry_preserves_source_id_through_rotation(tmp_path):
    def get_yaw_deg(time_s):
        return np.interp(time_s, [2.5, 4], [0, 120])

    speech = gate_signal(load_speech(0, 7, RATE), RATE, (0, 2), (4.5, 7))
    audio = add_noise(
        simulate_plane_wave(speech, CIRCULAR_ARRAY_4, RATE, 120 - get_yaw_deg(np.linspace(0, 7, 141))), CIRCULAR_ARRAY_4
    )
    bag = write_bag(tmp_path / "bag", audio, get_yaw_deg=get_yaw_deg)
    assert get_source_ids(api.track(bag, CIRCULAR_ARRAY_4).steps) == {1}


@pytest.mark.parametrize(
    ("sample_format", "sample_hex"),
    [
        ("S16LE", "00c0"),
        ("S16BE", "c000"),
        ("S24LE", "0000c0"),
        ("S24_32LE", "0000c0ff"),
        ("S32LE", "000000c0"),
        ("F32LE", "000000bf"),
        ("U8", "40"),
    ],
)
def test_decode_audio_normalizes_sample_format_to_full_scale(sample_format, sample_hex):
    message = SimpleNamespace(data=np.frombuffer(bytes.fromhex(sample_hex * 2), np.uint8))
    assert decode_audio(message, AudioFormat(RATE, 2, sample_format))[0].tolist() == [[-0.5, -0.5]]


def test_track_writes_bag_that_mcap_library_reads(audio, tmp_path, run_command):
    mcap_reader = pytest.importorskip("mcap.reader")
    input_bag = write_bag(tmp_path / "in", audio)
    _, array_path = write_scene(tmp_path, audio, CIRCULAR_ARRAY_4)
    assert run_command("track", input_bag, "--array", array_path, "--bag", tmp_path / "out").exit_status == 0
    with (tmp_path / "out" / "out.mcap").open("rb") as file:
        records = mcap_reader.make_reader(file).iter_messages()
        topic_types = {(channel.topic, schema.name) for schema, channel, _ in records}
    assert topic_types == {
        ("/sources", "bnp_audition/msg/SourceDirectionArray"),
        ("/markers", "visualization_msgs/msg/MarkerArray"),
    }
    with AnyReader([tmp_path / "out"]) as reader:
        last_by_topic = {
            connection.topic: (time_ns, reader.deserialize(serialized, connection.msgtype))
            for connection, time_ns, serialized in reader.messages()
        }
    time_ns, message = last_by_topic["/sources"]
    assert (time_ns - START_NS, message.header.frame_id) == (message.sample * 62_500, "microphones")
    assert np.degrees(message.sources[0].azimuth) == pytest.approx(65, abs=2)
    _, marker_array = last_by_topic["/markers"]
    assert {marker.ns for marker in marker_array.markers} == {"microphones", "sources", "ids"}


def test_bag_from_release_0_1_0_is_read_completely():
    recording = api.open_recording(RELEASED_BAG)
    assert (recording.rate, recording.channel_count, recording.sample_count) == (16_000, 2, 2048)
    assert (recording.start_ns, recording.frame_id) == (START_NS, "head")
    ramp = np.arange(2048) / 2048
    np.testing.assert_array_equal(read_samples(RELEASED_BAG), np.column_stack([ramp, -ramp / 2]))

    # Deserialize with the current definitions, as a node would, and not with those embedded in the bag.
    typestore = make_typestore()
    messages = {}
    with AnyReader([RELEASED_BAG]) as reader:
        for connection, _, serialized in reader.messages():
            messages.setdefault(connection.topic, []).append(typestore.deserialize_cdr(serialized, connection.msgtype))
    assert messages.keys() == {"/audio", "/sources", "/separated"}
    assert [message.first_sample for message in messages["/audio"]] == [0, 512, 1024, 1536]
    assert [message.last for message in messages["/audio"]] == [False, False, False, True]

    active_source = pytest.approx(astuple(api.TrackedSource(3, 65, 10, 0.75, True, 2, 4, -30, 0.5, False)))
    paused_source = api.TrackedSource(7, -120, -5, 0.125, active=False, mirror_ambiguous=True)
    (update_message,) = messages["/sources"]
    assert get_stamp_ns(update_message) == START_NS + 128_000_000
    assert (update_message.sample_rate, update_message.last) == (16_000, True)
    update = parse_update_message(update_message)
    assert (update.sample, update.excluded_microphones) == (2048, (1,))
    assert [astuple(source) for source in update.sources] == [
        active_source,
        pytest.approx(astuple(paused_source), nan_ok=True),
    ]

    (chunk_message,) = messages["/separated"]
    assert get_stamp_ns(chunk_message) == START_NS + 64_000_000
    chunk = parse_chunk_message(chunk_message)
    assert (chunk.utterance, chunk.first_sample, chunk.end_of_utterance) == (2, 1024, True)
    assert astuple(chunk.source) == active_source
    np.testing.assert_array_equal(chunk.samples, ramp[1024:])
