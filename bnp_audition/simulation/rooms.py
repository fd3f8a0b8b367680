"""Stationary and moving sources and arrays in a shoebox room.

The simulation uses pyroomacoustics' implementation of the image source method (Allen and Berkley, 1979).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bnp_audition.arrays.geometry import SPEED_OF_SOUND
from bnp_audition.simulation.free_field import DelayLine
from bnp_audition.utils.array_types import Array, Audio
from bnp_audition.utils.optional_imports import import_optional

_MAX_REFLECTION_ORDER = 60
_MAX_TIME_VARYING_ORDER = 2  # reflections of a higher order are fixed at those of the trajectory's midpoint


@dataclass(frozen=True)
class Room:
    """A shoebox room with uniform absorption and one corner at the origin."""

    rt60_s: float
    """The reverberation time in seconds, which sets the absorption by Sabine's formula."""
    rate: int = 16_000
    """The sample rate, in Hz."""
    dimensions_m: tuple[float, float, float] = (6.6, 5.4, 2.9)
    """The extent along x, y and z, in meters."""

    def compute_impulse_responses(
        self, source_position: Array, microphone_positions: Array, max_order: int = _MAX_REFLECTION_ORDER
    ) -> Audio:
        """Return impulse responses of shape (samples, microphones), whose direct path has the gain 1 / distance.

        Args:
            source_position: The position in meters, of shape (3,).
            microphone_positions: The positions in meters, of shape (microphones, 3).
            max_order: The maximum reflection order.
        """
        shoebox = self._make_shoebox(source_position, microphone_positions, max_order)
        shoebox.compute_rir()
        filter_delay = import_optional("pyroomacoustics").constants.get("frac_delay_length") // 2
        responses = [response for (response,) in shoebox.rir]
        length = max(len(response) for response in responses)
        return np.column_stack([np.pad(response, (0, length - len(response)))[filter_delay:] for response in responses])

    def simulate_source(self, signal: Array, source_position: ArrayLike, microphone_positions: ArrayLike) -> Audio:
        """Return the reverberant microphone signals, of shape (samples, microphones), for one source.

        A leading axis of points makes a position a trajectory, uniformly spaced over the signal's duration.

        Args:
            signal: The source signal, of shape (samples,).
            source_position: The position in meters, of shape (3,) or (points, 3).
            microphone_positions: The positions in meters, of shape (microphones, 3) or (points, microphones, 3).
        """
        source_trajectory = np.asarray(source_position, float).reshape(-1, 3)
        positions = np.asarray(microphone_positions, float)
        array_trajectory = positions.reshape(-1, *positions.shape[-2:])
        midpoints = source_trajectory[len(source_trajectory) // 2], array_trajectory[len(array_trajectory) // 2]
        fixed_responses = self.compute_impulse_responses(*midpoints)
        time_varying_audio = np.zeros(1)
        if len(source_trajectory) > 1 or len(array_trajectory) > 1:
            early_responses = self.compute_impulse_responses(*midpoints, _MAX_TIME_VARYING_ORDER)
            fixed_responses[: len(early_responses)] -= early_responses
            time_varying_audio = self._simulate_early_arrivals(signal, source_trajectory, array_trajectory)
        return time_varying_audio + scipy.signal.fftconvolve(signal[:, None], fixed_responses, axes=0)[: len(signal)]

    def _simulate_early_arrivals(self, signal: Array, source_trajectory: Array, array_trajectory: Array) -> Audio:
        """Return the direct path and early reflections (samples, microphones), with time-varying delays and gains."""
        delay_line = DelayLine(signal, self.rate)
        output = np.zeros((array_trajectory.shape[1], len(signal)))
        sources = [
            self._make_shoebox(position, array_trajectory[0], _MAX_TIME_VARYING_ORDER).sources[0]
            for position in source_trajectory
        ]
        image_trajectories = np.stack([source.images for source in sources]).transpose(2, 0, 1)  # (images, points, 3)
        for trajectory, reflection_gain in zip(image_trajectories, sources[0].damping[0], strict=True):
            for microphone, distances in enumerate(np.linalg.norm(trajectory[:, None] - array_trajectory, axis=2).T):
                gains = delay_line.interpolate_to_samples(reflection_gain / distances)
                output[microphone] += gains * delay_line.apply_delay(distances / SPEED_OF_SOUND)
        return output.T

    def _make_shoebox(self, source_position: Array, microphone_positions: Array, max_order: int) -> Any:
        """Return a `pyroomacoustics.ShoeBox` whose image sources are computed up to `max_order`."""
        pyroomacoustics = import_optional("pyroomacoustics")
        absorption, required_order = pyroomacoustics.inverse_sabine(self.rt60_s, self.dimensions_m)
        shoebox = pyroomacoustics.ShoeBox(
            self.dimensions_m,
            self.rate,
            materials=pyroomacoustics.Material(absorption),
            max_order=min(required_order, max_order),
        )
        shoebox.add_source(source_position)
        shoebox.add_microphone_array(microphone_positions.T)
        shoebox.image_source_model()
        return shoebox
