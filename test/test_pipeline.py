"""The streaming API agrees with the calls on a recording, and the examples in docs/api.md run."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scenes import (
    CIRCULAR_ARRAY_4,
    RATE,
    add_noise,
    compute_max_error_deg,
    get_azimuths_deg,
    simulate_speakers,
    split_randomly,
)

from bnp_audition import api

API_PAGE = Path(__file__).parents[1] / "docs" / "api.md"
API_EXAMPLES = re.findall(r"^```python\n(.*?)^```", API_PAGE.read_text(), re.MULTILINE | re.DOTALL)

TIMES_S = np.linspace(0, 4, 81)
YAWS_DEG = np.interp(TIMES_S, [1, 3], [0, 90])
POSES = np.column_stack([TIMES_S, np.zeros((len(TIMES_S), 2)), YAWS_DEG])
UPSIDE_DOWN_RPY_DEG = (180, 0, 30)


def write_odometry(path, poses):
    np.savetxt(path, poses, "%.6f", ",", header="time,x,y,yaw_deg", comments="")


def tabulate_updates(updates):
    return np.array(
        [
            (update.sample, source.id, source.azimuth_deg, source.elevation_deg, source.probability)
            for update in updates
            for source in update.sources
        ]
    )


@pytest.mark.parametrize("odometry_type", ["array", "file"])
def test_make_tracker_applies_the_odometry_and_the_mounting_as_track_does(odometry_type, tmp_path):
    audio, _ = simulate_speakers(CIRCULAR_ARRAY_4, [20 + YAWS_DEG])  # upside down, the azimuth increases with the yaw
    write_odometry(tmp_path / "odom.csv", POSES)
    odometry = POSES if odometry_type == "array" else tmp_path / "odom.csv"
    robot = api.Robot(odometry=odometry, mount_rpy_deg=UPSIDE_DOWN_RPY_DEG)

    def track_in_blocks(robot):
        tracker = api.make_tracker(CIRCULAR_ARRAY_4, RATE, robot=robot)
        updates = [update for block in split_randomly(audio) for update in tracker.process(block)]
        return tabulate_updates(updates + tracker.flush())

    expected = tabulate_updates(api.track(audio, CIRCULAR_ARRAY_4, rate=RATE, robot=robot).steps)
    assert expected[-1, 2] == pytest.approx(110, abs=3)
    np.testing.assert_allclose(track_in_blocks(robot), expected, atol=1e-3)
    for other_robot in (replace(robot, odometry=None), replace(robot, mount_rpy_deg=(0, 0, 0))):
        other = track_in_blocks(other_robot)
        assert other.shape != expected.shape or abs(other - expected).max() > 1, "the scene must depend on both"


def test_make_tracker_rejects_motion_together_with_robot_odometry():
    with pytest.raises(api.InputError, match=r"motion and robot\.odometry"):
        api.make_tracker(CIRCULAR_ARRAY_4, RATE, robot=api.Robot(odometry=POSES), motion=api.RobotMotion())


def test_api_page_has_examples():
    assert len(API_EXAMPLES) >= 3


@pytest.mark.parametrize("example", API_EXAMPLES, ids=range(len(API_EXAMPLES)))
def test_api_page_example_runs_as_written(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    azimuths_deg = [40, -100]
    array = api.load_array("respeaker_usb_v2")
    pause = add_noise(np.zeros((3 * RATE, len(array))), array)  # it ends the utterances
    audio = np.vstack([simulate_speakers(array, azimuths_deg)[0], pause])
    soundfile.write("meeting.wav", np.pad(audio, ((0, 0), (1, 1))), RATE)  # the microphones are channels 1 to 4
    write_odometry("odom.csv", [[0, 0, 0, 0], [len(audio) / RATE, 0, 0, 0]])
    variables = {}
    exec(compile(example, API_PAGE, "exec"), variables)
    if "print(" in example:
        assert capsys.readouterr().out
    for tracks in (value for value in variables.values() if isinstance(value, api.Tracks)):
        update = next(update for update in tracks.steps if update.sample > 3.5 * RATE)
        assert compute_max_error_deg(get_azimuths_deg(update.sources), azimuths_deg) < 3
