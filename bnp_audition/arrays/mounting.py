"""The discrete errors of an array description: swapped channels, and a z axis that does not point up."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
import scipy

from bnp_audition.arrays.channel_order import ChannelOrderScorer, list_swaps
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.errors import InputError
from bnp_audition.utils.angles import compute_angle_between_deg, compute_angles_deg, make_unit_vectors, wrap_angle_deg
from bnp_audition.utils.array_types import Array, Audio

UP_AXIS_ROTATIONS = {
    "z": np.eye(3),
    "-z": np.diag([1.0, -1.0, -1.0]),
    "-y": np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]),  # a camera's axes: x right, y down, z forward
    "y": np.array([[0.0, 0, -1], [-1, 0, 0], [0, 1, 0]]),
    "x": np.array([[0.0, 0, 1], [0, -1, 0], [1, 0, 0]]),
    "-x": np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]]),
}
"""For each axis of a description that may point up, a rotation matrix that maps it to z."""

_WINDOW_S = 0.25  # each window contributes its strongest onset
_MAX_ONSET_COUNT = 40  # of each recording
_SPHERE_POINT_COUNT = 2000  # 4.5° apart
_MIN_SWAP_IMPROVEMENT = 0.03  # of the steered response, relative to its value
_MIN_SEPARATION_DEG = 30.0  # two recordings from closer directions cannot reveal the up axis
_SYMMETRY_TOLERANCE = 0.02  # of a position, relative to the aperture
_MAX_UPSIDE_DOWN_DEPRESSION_DEG = 10.0  # lower speakers are as likely to be above a mirrored description

# The costs of the hypotheses are squared angles in degrees.
_SPEAKER_ELEVATIONS_DEG = (-5.0, 50.0)  # the range that has no cost
_PERPENDICULARITY_WEIGHT = 0.5  # people stand on the left to within about 15°
_ELEVATION_DIFFERENCE_WEIGHT = 0.2  # it is the same speaker, at about the same distance
_UP_AXIS_COSTS = {"z": 0, "-z": 20, "-y": 400, "y": 440, "x": 480, "-x": 480}
_SWAP_COST = 100
_YAW_COST = 1e-4  # with `_MIRROR_COST`, it only breaks the ties between the symmetries of an array
_MIRROR_COST = 5


@dataclass(frozen=True)
class Mounting:
    """How an array's description differs from the array."""

    order: tuple[int, ...]
    """For each microphone, the microphone whose channel carries its signal."""
    up_axis: str
    """A key of `UP_AXIS_ROTATIONS`."""

    def correct_array(self, array: MicrophoneArray, channel_count: int) -> MicrophoneArray:
        """Return `array` with z up and with the right channels, for recordings that have `channel_count` channels."""
        array = replace(array, positions=array.positions @ UP_AXIS_ROTATIONS[self.up_axis].T)
        if list(self.order) == sorted(self.order):
            return array
        if array.device_channels not in (None, channel_count):  # `channels` does not apply to these recordings
            return replace(array, positions=array.positions[np.argsort(self.order)])
        channels = array.get_microphone_channels(channel_count)
        return replace(array, channels=tuple(channels[index] for index in self.order))


def estimate_mounting(array: MicrophoneArray, front: tuple[Audio, int], left: tuple[Audio, int]) -> Mounting:
    """Return the channel order and the up axis that best explain two speakers near the horizon, 90° apart.

    Args:
        array: The uncalibrated array.
        front: The audio, of shape (samples, microphones), of a speaker in front of the robot, and its rate in Hz.
        left: The same for a speaker on the robot's left.
    """
    directions = _make_sphere_grid()
    recordings = []
    for audio, rate in (front, left):
        scorer = ChannelOrderScorer(array, rate, directions)
        recordings.append((scorer, _average_gcc_phat(scorer, audio, rate)))

    def compute_responses(order: tuple[int, ...]) -> Array:
        return np.vstack([scorer.compute_responses(gcc, range(len(array)), order) for scorer, gcc in recordings])

    def score_order(order: tuple[int, ...]) -> float:
        return float(compute_responses(order).max(axis=1).mean())

    identity = best_order = tuple(range(len(array)))
    scores = {identity: score_order(identity)}
    for _ in identity:  # a greedy search over swaps of two channels
        scores |= {order: score_order(order) for order in list_swaps(best_order)}
        if max(scores.values()) <= scores[best_order] + _MIN_SWAP_IMPROVEMENT * abs(scores[best_order]):
            break
        best_order = max(scores, key=scores.__getitem__)
    # The delays cannot distinguish orders that differ by a symmetry of the array. On a line or a plane, the identity
    # needs no alternative, because such a symmetry is also a rotation, which the caller estimates.
    is_solid = len(array.principal_axes) == 3
    best_peaks = directions[compute_responses(best_order).argmax(axis=1)]
    peaks_by_order = {
        order: best_peaks @ symmetry.T
        for order in (scores if is_solid or best_order != identity else [identity])
        if (symmetry := _find_symmetry(array, np.argsort(best_order)[list(order)])) is not None
    }
    if best_order != identity:  # with few microphones, a wrong order can also fit some pair of directions
        min_score = scores[best_order] - _MIN_SWAP_IMPROVEMENT * abs(scores[best_order])
        for order in (order for order, score in scores.items() if score > min_score):
            peaks_by_order.setdefault(order, directions[compute_responses(order).argmax(axis=1)])

    costs = {}
    for order, peaks in peaks_by_order.items():
        swap_cost = _SWAP_COST * np.not_equal(order, identity).sum() / 2
        # Under another up axis, one direction and its own mirror image could pass for the front and the left.
        is_repeated = compute_angle_between_deg(*array.mirror_to_front(peaks)) < _MIN_SEPARATION_DEG
        for up_axis in ["z"] if len(array.principal_axes) == 1 or is_repeated else UP_AXIS_ROTATIONS:
            costs[Mounting(order, up_axis)] = swap_cost + min(
                _compute_cost(np.array(pair), up_axis, is_solid)
                for pair in itertools.product(*(_list_equivalent_directions(array, peak) for peak in peaks))
            )
    mounting = min(costs, key=costs.__getitem__)
    _, elevations_deg = compute_angles_deg(peaks_by_order[mounting.order])
    if is_solid and mounting.up_axis == "-z" and elevations_deg.mean() > _MAX_UPSIDE_DOWN_DEPRESSION_DEG:
        raise InputError(
            f"Either the array is upside down and the speakers are {elevations_deg.mean():.0f}° below it, or its "
            "positions are a mirror image; negate y and z in the array file if it is upside down, and else only y."
        )
    return mounting


def _make_sphere_grid() -> Array:
    """Return `(_SPHERE_POINT_COUNT, 3)` unit vectors on a Fibonacci lattice."""
    indices = np.arange(_SPHERE_POINT_COUNT)
    elevations_deg = np.degrees(np.arcsin((2 * indices + 1) / _SPHERE_POINT_COUNT - 1))
    return make_unit_vectors(180 * (3 - np.sqrt(5)) * indices, elevations_deg)


def _average_gcc_phat(scorer: ChannelOrderScorer, audio: Audio, rate: int) -> Array:
    """Return the `(1, channels, channels, lags)` mean GCC-PHAT at the onsets of the loudest windows of `audio`."""
    length = round(_WINDOW_S * rate)
    windows = np.pad(audio, ((0, length - len(audio) % length), (0, 0))).reshape(-1, length, audio.shape[1])
    levels = windows.std(axis=1).sum(axis=1)
    loudest = np.argsort(-levels)[: min((len(windows) + 1) // 2, _MAX_ONSET_COUNT)]
    return np.mean([scorer.compute_onset_gcc_phat(window) for window in windows[loudest]], axis=0)[None]


def _find_symmetry(array: MicrophoneArray, permutation: Array) -> Array | None:
    """Return the orthogonal matrix that applies the `(microphones,)` `permutation` to the positions, or None."""
    positions = array.positions - array.positions.mean(axis=0)
    matrix, _ = scipy.linalg.orthogonal_procrustes(positions, positions[permutation])
    is_symmetry = abs(positions @ matrix - positions[permutation]).max() < _SYMMETRY_TOLERANCE * array.distances.max()
    return matrix if is_symmetry else None


def _list_equivalent_directions(array: MicrophoneArray, direction: Array) -> list[Array]:
    """Return the `(3,)` `direction`, and its mirror image if `array` cannot distinguish the two."""
    normal = array.front_normal
    if len(array.principal_axes) == 1 and normal is not None:  # use the horizontal directions of the cone
        cosine = direction @ array.principal_axes[0]
        direction = cosine * array.principal_axes[0] + np.sqrt(max(1 - cosine**2, 0)) * normal
    return [direction] if normal is None else [direction, direction - 2 * (direction @ normal) * normal]


def _compute_cost(directions: Array, up_axis: str, is_solid: bool) -> float:
    """Return how implausible the `(2, 3)` `directions` of the front and the left are, if `up_axis` points up."""
    (front_deg, left_deg), elevations_deg = compute_angles_deg(directions @ UP_AXIS_ROTATIONS[up_axis].T)
    separation_deg = float(wrap_angle_deg(left_deg - front_deg))
    is_mirrored = separation_deg < 0
    if is_mirrored and is_solid:  # no rotation mirrors a three-dimensional array
        return np.inf
    return float(
        _UP_AXIS_COSTS[up_axis]
        + _PERPENDICULARITY_WEIGHT * (abs(separation_deg) - 90) ** 2
        + np.square(elevations_deg - elevations_deg.clip(*_SPEAKER_ELEVATIONS_DEG)).sum()
        + _ELEVATION_DIFFERENCE_WEIGHT * np.ptp(elevations_deg) ** 2
        + _MIRROR_COST * is_mirrored
        + _YAW_COST * front_deg**2
    )
