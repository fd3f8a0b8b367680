"""The scene of Otsuka's chapter 6: a robot with wheel noise drives between a speaker and a music source."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy
import soundfile

from bnp_audition.arrays.formats.array_file import array_to_yaml
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.readers.odometry import ODOMETRY_COLUMNS
from bnp_audition.simulation.free_field import make_circular_array, simulate_diffuse_noise, simulate_plane_wave
from bnp_audition.simulation.rooms import Room
from bnp_audition.simulation.signals import load_speech, synthesize_machine_noise, synthesize_music
from bnp_audition.utils.angles import wrap_angle_deg
from bnp_audition.utils.array_types import Array, Audio

SAMPLE_RATE = 16_000
_ODOMETRY_RATE_HZ = 10

_SPEAKER_POSITION_M = (3.0, 4.0, 1.45)
_MUSIC_POSITION_M = (3.8, 1.3, 1.2)
_ARRAY_START_POSITION_M = (1.6, 2.7, 1.1)
_TRAVEL_DISTANCE_M = 3.4  # along the room's x axis
_YAW_PERIOD_S = 9  # of the robot's sinusoidal yaw
_WHEEL_DIRECTION_DEG = (180, -80)  # azimuth and elevation in the array's frame

# Amplitudes relative to the speech at 1 m.
_MUSIC_GAIN = 1.2
_WHEEL_NOISE_GAIN = 0.1
_DIFFUSE_NOISE_GAIN = 0.03


@dataclass(frozen=True, eq=False)
class MobileRobotScene:
    """A simulated recording with its odometry and ground truth."""

    array: MicrophoneArray
    """The robot's circular array of eight microphones."""
    audio: Audio
    """The recording at `SAMPLE_RATE`, of shape (samples, microphones)."""
    poses: Array
    """The odometry, of shape (poses, 4). Its columns are the time in seconds, x and y in meters, and yaw in degrees."""
    azimuths_deg: Array
    """The true azimuths of the speaker and of the music in the array's frame, in degrees, of shape (2, poses)."""


def simulate_mobile_robot(
    speech: Array, music: Array, rt60_s: float, rng: np.random.Generator, *, yaw_amplitude_deg: float = 35
) -> MobileRobotScene:
    """Return the scene in which the robot moves along a straight line while its yaw oscillates.

    Args:
        speech: The speaker's signal at `SAMPLE_RATE`, of shape (samples,) and unit power.
        music: The music, with the same rate, shape and power.
        rt60_s: The room's reverberation time, in seconds.
        rng: The random number generator for the noise.
        yaw_amplitude_deg: The amplitude of the yaw oscillation, in degrees.
    """
    array = make_circular_array(8, 0.1)
    room = Room(rt60_s, SAMPLE_RATE)
    duration_s = len(speech) / SAMPLE_RATE
    times_s = np.linspace(0, duration_s, round(_ODOMETRY_RATE_HZ * duration_s) + 1)
    centers = _ARRAY_START_POSITION_M + np.outer(_TRAVEL_DISTANCE_M * times_s / duration_s, [1, 0, 0])
    yaws = np.radians(yaw_amplitude_deg) * np.sin(2 * np.pi * times_s / _YAW_PERIOD_S)
    rotations = scipy.spatial.transform.Rotation.from_rotvec(np.outer(yaws, [0, 0, 1])).as_matrix()
    microphone_positions = centers[:, None] + array.positions @ rotations.transpose(0, 2, 1)

    audio = room.simulate_source(speech, _SPEAKER_POSITION_M, microphone_positions)
    audio += _MUSIC_GAIN * room.simulate_source(music, _MUSIC_POSITION_M, microphone_positions)
    wheel_noise = synthesize_machine_noise(duration_s, SAMPLE_RATE, rng)
    audio += _WHEEL_NOISE_GAIN * simulate_plane_wave(wheel_noise, array, SAMPLE_RATE, *_WHEEL_DIRECTION_DEG)
    audio += _DIFFUSE_NOISE_GAIN * simulate_diffuse_noise(array, duration_s, SAMPLE_RATE, rng, pink=True)

    source_offsets = np.array([_SPEAKER_POSITION_M, _MUSIC_POSITION_M])[:, None] - centers
    azimuths = np.arctan2(source_offsets[..., 1], source_offsets[..., 0]) - yaws
    return MobileRobotScene(
        array=array,
        audio=0.5 * audio / abs(audio).max(),
        poses=np.column_stack([times_s, centers[:, :2], np.degrees(yaws)]),
        azimuths_deg=wrap_angle_deg(np.degrees(azimuths)),
    )


def write_mobile_robot_scene(directory: Path, duration_s: float = 14.0) -> tuple[Path, Path, Path]:
    """Write a scene of `duration_s` seconds to `directory`, and return the recording, array and odometry paths."""
    rng = np.random.default_rng(0)
    speech = load_speech(0, duration_s, SAMPLE_RATE)
    music = synthesize_music(duration_s, SAMPLE_RATE, rng)
    scene = simulate_mobile_robot(speech, music, rt60_s=0.35, rng=rng)
    recording_path = directory / "drive.wav"
    array_path = directory / "array.yaml"
    odometry_path = directory / "odometry.csv"
    soundfile.write(bytes(recording_path), scene.audio, SAMPLE_RATE, format="WAV")
    array_path.write_text(array_to_yaml(scene.array))
    np.savetxt(odometry_path, scene.poses, fmt="%.4f", delimiter=",", header=",".join(ODOMETRY_COLUMNS), comments="")
    return recording_path, array_path, odometry_path
