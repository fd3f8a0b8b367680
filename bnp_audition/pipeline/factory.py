"""The stage factory: the one place where a `PipelineConfig` becomes trackers and separators."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import cast

from bnp_audition.arrays.channel_selection import ChannelSelector
from bnp_audition.arrays.geometry import validate_sample_rate
from bnp_audition.arrays.noise_profile import NoiseProfile, load_noise_profile
from bnp_audition.datatypes import ONLINE_SAMPLE_RATE
from bnp_audition.dereverberation.offline_wpe import OfflineWpe
from bnp_audition.dereverberation.wpe import WpeSettings
from bnp_audition.errors import InputError
from bnp_audition.messages.timing import get_update_period_s
from bnp_audition.motion.ego_motion import RobotMotion
from bnp_audition.pipeline.chains import DereverberatingSeparator
from bnp_audition.pipeline.channel_monitor import MonitoredTracker
from bnp_audition.pipeline.config import PipelineConfig
from bnp_audition.pipeline.synchronizer import (
    OnlineSeparator,
    OnlineWindowSettings,
    SynchronizedBeamformer,
    SynchronizedSampler,
)
from bnp_audition.readers.odometry import read_poses
from bnp_audition.separation.beamforming.offline import OfflineBeamformer
from bnp_audition.separation.beamforming.online import OnlineBeamformer
from bnp_audition.separation.beamforming.settings import BeamSettings, FollowingSettings
from bnp_audition.separation.hdp.source_assignment import (
    RangeSourceAssigner,
    SourceAssigner,
    StationarySourceAssigner,
    TrackedSourceAssigner,
)
from bnp_audition.separation.windowed_sampler import WindowedSampler, WindowSettings
from bnp_audition.settings import SamplerMethod, Settings, resolve_settings
from bnp_audition.tracking.music.model_file import TrainedModel, load_model
from bnp_audition.tracking.music.tracker import MusicTracker, MusicTrackerSettings
from bnp_audition.tracking.onset.tracker import OnsetTracker, TrackerSettings
from bnp_audition.tracking.protocol import Tracker
from bnp_audition.tracking.stereo import StereoSettings, StereoTracker
from bnp_audition.tracking.trajectories import Trajectory
from bnp_audition.utils.array_types import ProgressCallback, ignore_progress

# A short filter is enough before the beamformer, which removes much of the remaining reverberation.
_WPE_BEFORE_BEAMFORMER = WpeSettings(initial_iteration_count=1, max_tap_count=144)
_MAX_ONLINE_POSE_COUNT = 4000


def make_online_motion() -> RobotMotion:
    """Return an empty ego-motion of bounded size, to which a node adds odometry and gyroscope readings."""
    return RobotMotion(max_pose_count=_MAX_ONLINE_POSE_COUNT)


class StageFactory:
    """Creates the stages for one stream of audio.

    Args:
        config: The pipeline's configuration.
        rate: The stream's sample rate in Hz.
        excluded_microphones: Indices in `config.microphones` of the microphones that no stage receives.

    Attributes:
        microphones: The indices in `config.array` of the microphones that the stages receive.
        array: The array of those microphones alone.
    """

    def __init__(self, config: PipelineConfig, rate: int, excluded_microphones: Collection[int] = ()) -> None:
        validate_sample_rate(rate)
        self.config = config
        self.rate = rate
        self.microphones = [
            microphone for index, microphone in enumerate(config.microphones) if index not in excluded_microphones
        ]
        self.array = config.array.select_microphones(self.microphones)
        self._noise_profile = self._load_noise_profile()

    def make_channel_selector(self, channel_count: int, *, playback: bool = False) -> ChannelSelector:
        """Return the selector of `microphones` among `channel_count` channels, then with `playback` of that channel."""
        return ChannelSelector(self.config.array, channel_count, self.microphones, playback=playback)

    def resolve_motion(self, motion: RobotMotion | None) -> RobotMotion | None:
        """Return the ego-motion of a stream: `motion` with the robot's mounting, or the robot's odometry."""
        robot = self.config.robot
        if robot.odometry is not None:
            if motion is not None:
                raise InputError("Expected at most one of motion and robot.odometry, got both; omit one.")
            return RobotMotion.from_poses(read_poses(robot.odometry), robot.mount_rpy_deg)
        if motion is not None and any(robot.mount_rpy_deg):
            motion.set_mounting(robot.mount_rpy_deg)
        return motion

    def make_tracker(
        self, *, motion: RobotMotion | None = None, playback: bool = False, ids: Iterator[int] | None = None
    ) -> MonitoredTracker:
        """Return the configured tracker, behind the channel fault monitor.

        Args:
            motion: The robot's ego-motion. Methods other than `auto` use only its rotation.
            playback: Whether each block has the playback channel after the microphones.
            ids: The ids to give to new sources. By default they count from 1.
        """
        tracking = self.config.tracking
        return MonitoredTracker(
            self.make_unmonitored_tracker(motion=motion, playback=playback, ids=ids),
            self.array,
            self.rate,
            excluded_sectors=self.config.robot.excluded,
            forward_playback=tracking.method == "auto",
            period_s=get_update_period_s(self.rate) if tracking.period_s is None else tracking.period_s,
        )

    def make_unmonitored_tracker(
        self, *, motion: RobotMotion | None = None, playback: bool = False, ids: Iterator[int] | None = None
    ) -> Tracker:
        """Return the tracker of `make_tracker` alone, for a recording whose channels are already validated."""
        tracking, mount_rpy_deg = self.config.tracking, self.config.robot.mount_rpy_deg
        if tracking.method == "auto":
            return OnsetTracker(
                self.array,
                self.rate,
                settings=resolve_settings(TrackerSettings, tracking.settings),
                motion=motion or (RobotMotion(mount_rpy_deg) if any(mount_rpy_deg) else None),
                noise=self._noise_profile,
                playback=playback,
                ids=ids,
            )
        if tracking.method == "music":
            settings, hmm = resolve_settings(MusicTrackerSettings, tracking.settings), None
            if tracking.model is not None:
                model = tracking.model if isinstance(tracking.model, TrainedModel) else load_model(tracking.model)
                settings, hmm = model.apply_spectrum_settings(len(self.array), settings), model.hmm
            return MusicTracker(
                self.array, self.rate, settings=settings, model=hmm, motion=motion, ids=ids, seed=self.config.seed
            )
        stereo_settings = resolve_settings(StereoSettings, tracking.settings)
        return StereoTracker(self.array, self.rate, tracking.method, settings=stereo_settings, motion=motion, ids=ids)

    def make_online_separator(self) -> OnlineSeparator:
        """Return the configured causal separator, which takes audio together with a tracker's updates."""
        separation = self.config.separation
        if separation.method == "auto":
            beamformer = OnlineBeamformer(
                self.array,
                noise_directions=self.config.robot.noise_directions,
                noise=self._noise_profile,
                settings=resolve_settings(FollowingSettings, separation.settings),
            )
            return SynchronizedBeamformer(beamformer, len(self.array), self.rate)
        assigner = TrackedSourceAssigner(separation.ranges)
        sampler = self._make_sampler(ONLINE_SAMPLE_RATE, assigner, separation.settings or OnlineWindowSettings())
        return SynchronizedSampler(sampler, assigner, len(self.array), self.rate)

    def make_offline_beamformer(
        self, trajectories: Sequence[Trajectory], on_progress: ProgressCallback
    ) -> DereverberatingSeparator:
        """Return WPE and then the beamformer for `trajectories`; `on_progress` gets the count of processed samples."""
        dereverberator = OfflineWpe(
            self.rate, len(self.array), settings=_WPE_BEFORE_BEAMFORMER, on_progress=on_progress
        )
        beamformer = OfflineBeamformer(
            self.array,
            self.rate,
            trajectories,
            noise_directions=self.config.robot.noise_directions,
            noise=self._noise_profile,
            settings=resolve_settings(BeamSettings, self.config.separation.settings),
            utterances=self.config.separation.utterances,
        )
        return DereverberatingSeparator(dereverberator, beamformer)

    def make_offline_sampler(self, on_progress: ProgressCallback) -> WindowedSampler:
        """Return the configured Gibbs sampler; `on_progress` gets the count of processed samples."""
        ranges = self.config.separation.ranges
        assigner = RangeSourceAssigner(ranges) if ranges else StationarySourceAssigner(self.config.max_source_count)
        return self._make_sampler(self.rate, assigner, self.config.separation.settings, on_progress)

    def _make_sampler(
        self,
        rate: int,
        assigner: SourceAssigner,
        settings: Settings | None,
        on_progress: ProgressCallback = ignore_progress,
    ) -> WindowedSampler:
        return WindowedSampler(
            self.array,
            rate,
            assigner,
            method=cast(SamplerMethod, self.config.separation.method),
            noise_directions=self.config.robot.noise_directions,
            settings=resolve_settings(WindowSettings, settings),
            seed=self.config.seed,
            on_progress=on_progress,
        )

    def _load_noise_profile(self) -> NoiseProfile | None:
        noise = self.config.robot.noise
        if noise is None:
            return None
        profile = noise if isinstance(noise, NoiseProfile) else load_noise_profile(noise)
        profile.validate_array(self.config.array)
        return profile.select_microphones(self.microphones)
