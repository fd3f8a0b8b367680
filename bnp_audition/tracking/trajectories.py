"""The trajectory of each source over a whole recording."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bnp_audition.datatypes import Direction
from bnp_audition.utils.angles import make_unit_vectors
from bnp_audition.utils.array_types import Array

# The columns of `Trajectory.observations`.
COLUMN_COUNT = 5
_TIME, _AZIMUTH, _ELEVATION, _PRECISION, _POWER = range(COLUMN_COUNT)

_STATIONARY_INTERVAL_S = 0.05  # between the observations of a trajectory that is made from one direction
_SMOOTHING_HALF_WIDTH_S = 0.25  # of the moving average over interpolated directions


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The observations of one source, in time order.

    Attributes:
        id: The first id that the tracker gave the source.
        observations: An array of shape (observations, 5). The columns are the time in seconds, the azimuth and the
            elevation in degrees, the precision (inverse variance) of the azimuth in 1/deg², and the linear power.
        is_moving: Whether the source moved, after compensating for the robot's ego-motion.
    """

    id: int
    observations: Array
    is_moving: bool = False

    @classmethod
    def from_direction(cls, source_id: int, direction: Direction, duration_s: float) -> Trajectory:
        """Make the trajectory of a stationary source that is always active.

        Args:
            source_id: The id of the trajectory.
            direction: The direction of the source.
            duration_s: The duration of the recording in seconds.

        Returns:
            A trajectory whose observations have unit precision and power.
        """
        times = np.arange(0, duration_s, _STATIONARY_INTERVAL_S)
        columns = np.broadcast_arrays(times, direction.azimuth_deg, direction.elevation_deg, 1, 1)
        return cls(source_id, np.column_stack(columns))

    @property
    def times_s(self) -> Array:
        """The time of each observation in seconds, of shape (observations,)."""
        return self.observations[:, _TIME]

    @property
    def azimuths_deg(self) -> Array:
        """The azimuth of each observation in degrees, of shape (observations,)."""
        return self.observations[:, _AZIMUTH]

    @property
    def precisions(self) -> Array:
        """The inverse variance of each observation's azimuth in 1/deg², of shape (observations,)."""
        return self.observations[:, _PRECISION]

    @property
    def powers(self) -> Array:
        """The linear power of each observation, of shape (observations,)."""
        return self.observations[:, _POWER]

    @property
    def energy(self) -> float:
        """The sum of the observations' power."""
        return float(self.observations[:, _POWER].sum())

    @property
    def mean_direction(self) -> Direction:
        """The precision-weighted mean direction."""
        vectors = make_unit_vectors(self.observations[:, _AZIMUTH], self.observations[:, _ELEVATION])
        return Direction.from_vector(self.observations[:, _PRECISION] @ vectors)

    def compute_azimuth_std_deg(self, start_s: float = -np.inf, end_s: float = np.inf) -> float:
        """Return the precision-weighted circular standard deviation of the azimuth in [`start_s`, `end_s`), in degrees.

        It is 0 if there is no observation in that interval.
        """
        rows = self.get_segment(start_s, end_s).observations
        if len(rows) == 0:
            return 0.0
        weights = rows[:, _PRECISION]
        resultant_length = abs(weights @ np.exp(1j * np.radians(rows[:, _AZIMUTH]))) / weights.sum()
        return float(np.degrees(np.sqrt(-2 * np.log(np.clip(resultant_length, 1e-9, 1)))))

    def get_segment(self, start_s: float, end_s: float) -> Trajectory:
        """Return the segment of the trajectory in the time interval [`start_s`, `end_s`)."""
        start, stop = np.searchsorted(self.times_s, [start_s, end_s])
        return Trajectory(self.id, self.observations[start:stop], self.is_moving)

    def interpolate_directions(self, times: Array) -> Array:
        """Return the smoothed direction at each of `times`, in seconds, as unit vectors of shape (times, 3).

        The angles are interpolated linearly across pauses.
        """
        window_times = times[:, None] + _SMOOTHING_HALF_WIDTH_S * np.linspace(-1, 1, 5)
        azimuths_deg = np.interp(window_times, self.times_s, np.unwrap(self.observations[:, _AZIMUTH], period=360))
        elevations_deg = np.interp(window_times, self.times_s, self.observations[:, _ELEVATION])
        return make_unit_vectors(azimuths_deg.mean(axis=1), elevations_deg.mean(axis=1))
