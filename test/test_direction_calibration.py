"""Calibration from two recordings, of arrays with swapped channels or with a z axis that does not point up."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import CIRCULAR_ARRAY_4, CIRCULAR_ARRAY_8, RATE, add_noise, simulate_reverberant_speaker

from bnp_audition import api
from bnp_audition.simulation.free_field import simulate_plane_wave
from bnp_audition.simulation.signals import load_speech

SOLID_ARRAY = api.MicrophoneArray(
    np.array([[0.06, 0.01, -0.02], [-0.02, 0.07, 0], [-0.05, -0.03, -0.03], [0.02, -0.06, 0.01], [0, 0.01, 0.07]])
)
UPRIGHT_ARRAY = api.MicrophoneArray(np.array([[0, 0.06, 0.03], [0, -0.05, 0.04], [0, -0.06, -0.03], [0, 0.02, -0.04]]))
LINEAR_ARRAY = api.MicrophoneArray(np.outer([0.06, 0.02, -0.02, -0.06], [0, 1, 0]))
# The rows are a description's axes in the robot's frame.
UPSIDE_DOWN_AXES = np.diag([1, -1, -1])
CAMERA_AXES = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]])


def simulate_speaker(array, azimuth_deg, elevation_deg):
    return add_noise(simulate_plane_wave(load_speech(0, 2, RATE), array, RATE, azimuth_deg, elevation_deg), array)


def calibrate(true_array, nominal_array, channels=slice(None), elevation_deg=10):
    front, left = (simulate_speaker(true_array, azimuth_deg, elevation_deg)[:, channels] for azimuth_deg in (0, 87))
    return api.calibrate(front, left, nominal_array, rate=RATE)


@pytest.mark.parametrize(
    ("array", "channels"),
    [
        (CIRCULAR_ARRAY_4, (1, 0, 2, 3)),
        (CIRCULAR_ARRAY_4, (0, 1, 3, 2)),
        (CIRCULAR_ARRAY_8, (0, 1, 2, 4, 3, 5, 6, 7)),
        (CIRCULAR_ARRAY_8, (5, 1, 2, 3, 4, 0, 6, 7)),
        (CIRCULAR_ARRAY_8, (1, 2, 0, 3, 4, 5, 6, 7)),
        (SOLID_ARRAY, (0, 4, 2, 3, 1)),
        (LINEAR_ARRAY, (0, 2, 1, 3)),
    ],
    ids=range(7),
)
def test_swapped_channels_are_corrected(array, channels):
    calibration = calibrate(array, array, list(channels))
    assert calibration.array.channels == tuple(np.argsort(channels))
    assert calibration.swapped_microphones == tuple(np.flatnonzero(channels != np.arange(len(array))))
    np.testing.assert_allclose(calibration.array.positions, array.positions, atol=0.006)


@pytest.mark.parametrize("channels", [[0, 1, 0, 2, 3, 0], [1, 0, 2, 3]], ids=["device", "microphones"])
def test_swap_is_corrected_in_both_channel_layouts_of_a_preset(channels):
    preset = replace(api.load_array("respeaker_usb_v2"), playback_channel=None)
    array = calibrate(preset, preset, channels).array
    (source,) = api.locate(simulate_speaker(preset, -130, 0)[:, channels], array, rate=RATE).sources
    assert source.azimuth_deg == pytest.approx(-130, abs=3)


@pytest.mark.parametrize("elevation_deg", [0, 25])
@pytest.mark.parametrize(
    ("array", "axes", "expected_up_axis"),
    [
        (SOLID_ARRAY, np.eye(3), "z"),
        (SOLID_ARRAY, UPSIDE_DOWN_AXES, "-z"),
        (SOLID_ARRAY, CAMERA_AXES, "-y"),
        (CIRCULAR_ARRAY_4, CAMERA_AXES, "-y"),
        (CIRCULAR_ARRAY_8, UPSIDE_DOWN_AXES, "z"),
        (UPRIGHT_ARRAY, np.eye(3), "z"),
        (UPRIGHT_ARRAY, CAMERA_AXES, "-y"),
    ],
    ids=range(7),
)
def test_positions_in_other_axes_are_rotated_to_the_robots(array, axes, expected_up_axis, elevation_deg):
    calibration = calibrate(array, api.MicrophoneArray(array.positions @ axes.T), elevation_deg=elevation_deg)
    assert (calibration.up_axis, calibration.swapped_microphones) == (expected_up_axis, ())
    np.testing.assert_allclose(calibration.array.positions, array.positions, atol=0.006)


def test_mirror_image_of_a_solid_array_is_not_taken_for_upside_down():
    with pytest.raises(api.InputError, match=r"upside down .* or its positions are a mirror image"):
        calibrate(SOLID_ARRAY, api.MicrophoneArray(SOLID_ARRAY.positions * [1, -1, 1]), elevation_deg=25)


@pytest.mark.parametrize("channels", [[0, 1, 2, 3], [0, 2, 1, 3]], ids=["in order", "swapped"])
def test_channel_order_is_found_in_a_reverberant_room(channels):
    front, left = (simulate_reverberant_speaker(CIRCULAR_ARRAY_4, azimuth, 0.6, 3)[0] for azimuth in (0, 90))
    calibration = api.calibrate(front[:, channels], left[:, channels], CIRCULAR_ARRAY_4, rate=RATE)
    assert calibration.array.get_microphone_channels(4) == channels
    np.testing.assert_allclose(calibration.array.positions, CIRCULAR_ARRAY_4.positions, atol=0.003)


@pytest.mark.parametrize("array", [CIRCULAR_ARRAY_4, CIRCULAR_ARRAY_8, SOLID_ARRAY], ids=len)
@pytest.mark.parametrize("elevation_deg", [0, 30, 45])
def test_two_recordings_from_one_direction_are_rejected(array, elevation_deg):
    front, left = (simulate_speaker(array, azimuth_deg, elevation_deg) for azimuth_deg in (20, 28))
    with pytest.raises(api.InputError, match="not about 90°"):
        api.calibrate(front, left, array, rate=RATE)
