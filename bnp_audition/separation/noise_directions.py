"""The ambiguity between a known noise direction and a source. If their delays are equal, the source has priority."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.steering import AzimuthGrid
from bnp_audition.datatypes import Direction
from bnp_audition.utils.angles import compute_angle_between_deg
from bnp_audition.utils.array_types import Array

_AMBIGUITY_DEG = 20.0  # a speaker at an elevation of 75° is 15° from the mirror image of a planar array's nadir


def find_ambiguous_pairs(array: MicrophoneArray, noise_vectors: Array, source_vectors: Array) -> Array:
    """Return whether each noise direction has nearly the delays of each source direction, as (noises, sources).

    `noise_vectors` (noises, 3) and `source_vectors` (sources, 3) are unit vectors. The delays depend only on their
    projections onto the line, plane or space that `array` spans.
    """
    differences = (noise_vectors[:, None] - source_vectors) @ array.principal_axes.T
    return np.linalg.norm(differences, axis=2) < math.sin(math.radians(_AMBIGUITY_DEG))


def select_unambiguous_directions(array: MicrophoneArray, noise_directions: Sequence[Direction]) -> list[Direction]:
    """Return the `noise_directions` that `array` does not confuse with a different direction of its azimuth grid.

    This is for the methods that find their own sources. To a linear array, straight below is the same as broadside.
    """
    grid_vectors = AzimuthGrid.from_array(array).vectors
    selected = []
    for direction in noise_directions:
        is_ambiguous = find_ambiguous_pairs(array, direction.vector[None], grid_vectors)[0]
        angles_deg = compute_angle_between_deg(direction.vector, grid_vectors[is_ambiguous])
        if not (array.mirror_ambiguous and is_ambiguous.any() and angles_deg.min() > _AMBIGUITY_DEG):
            selected.append(direction)
    return selected
