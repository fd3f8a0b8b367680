"""The public interface. Angles are in degrees, and invalid input raises `InputError`."""

from bnp_audition.api.calibration import calibrate, calibrate_by_rotation, check, learn_noise
from bnp_audition.api.dereverberation import dereverberate, make_dereverberator, order_posterior, pointwise_orders
from bnp_audition.api.localization import locate
from bnp_audition.api.separation import make_separator, separate
from bnp_audition.api.tracking import make_tracker, track, train
from bnp_audition.arrays.formats.array_file import array_to_yaml, load_array
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.noise_profile import NoiseProfile, load_noise_profile
from bnp_audition.datatypes import (
    AudioChunk,
    Checkup,
    Direction,
    LocatedSource,
    Locations,
    Sector,
    SeparatedSource,
    Separation,
    TrackedSource,
    TrackerUpdate,
    Tracks,
)
from bnp_audition.dereverberation.online_wpe import OnlineWpeSettings
from bnp_audition.errors import InputError
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.pipeline.config import Robot
from bnp_audition.readers.dispatch import open_recording
from bnp_audition.separation.beamforming.settings import BeamSettings, FollowingSettings
from bnp_audition.separation.windowed_sampler import WindowSettings
from bnp_audition.tracking.music.model_file import TrainedModel, load_model
from bnp_audition.tracking.music.tracker import MusicTrackerSettings
from bnp_audition.tracking.onset.tracker import TrackerSettings
from bnp_audition.tracking.stereo import StereoSettings

__all__ = [
    "AudioChunk",
    "BeamSettings",
    "Checkup",
    "Direction",
    "FollowingSettings",
    "InputError",
    "LocatedSource",
    "Locations",
    "MicrophoneArray",
    "MusicTrackerSettings",
    "NoiseProfile",
    "OnlineWpeSettings",
    "Robot",
    "RobotMotion",
    "Sector",
    "SeparatedSource",
    "Separation",
    "StereoSettings",
    "TrackedSource",
    "TrackerSettings",
    "TrackerUpdate",
    "Tracks",
    "TrainedModel",
    "WindowSettings",
    "array_to_yaml",
    "calibrate",
    "calibrate_by_rotation",
    "check",
    "dereverberate",
    "learn_noise",
    "load_array",
    "load_model",
    "load_noise_profile",
    "locate",
    "make_dereverberator",
    "make_separator",
    "make_tracker",
    "open_recording",
    "order_posterior",
    "pointwise_orders",
    "separate",
    "track",
    "train",
]
