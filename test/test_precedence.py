"""The precedence cue for reflections, on onsets that are sums of two plane waves."""

import numpy as np
import pytest
from scenes import CIRCULAR_ARRAY_8, RATE, sample_complex_normal

from bnp_audition.arrays.manifold import make_manifold
from bnp_audition.arrays.manifold_steering import STEERING_VECTOR, compute_steering
from bnp_audition.dsp.stft import Framing
from bnp_audition.localization.onset_detection import FRAME_S, HOP_S, Onsets
from bnp_audition.tracking.onset.data_association import Mixture
from bnp_audition.tracking.onset.multi_target_filter import make_filter_state
from bnp_audition.tracking.onset.precedence import detect_delayed_copy, make_precedence_state
from bnp_audition.tracking.onset.state import AZIMUTH

ONSET_COUNT = 60


@pytest.mark.parametrize(
    ("delay_s", "expected"),
    [(1.5e-3, [False, True]), (-1.5e-3, [True, False]), (0.2e-3, [False, False]), (None, [False, False])],
    ids=["second-is-later", "first-is-later", "within-the-array", "independent"],
)
def test_only_the_later_of_two_coherent_arrivals_is_a_delayed_copy(delay_s, expected):
    rng = np.random.default_rng(0)
    manifold = make_manifold(CIRCULAR_ARRAY_8, Framing.from_seconds(RATE, FRAME_S, HOP_S))
    state = make_filter_state(manifold)
    for slot, azimuth in enumerate(np.radians([40, 140])):
        track = state.tracks[slot]
        track.serial_number, track.is_in_mixture, track.state[AZIMUTH] = slot + 1, True, azimuth
        compute_steering(manifold, azimuth, 0.0, state.steering[slot])

    bins = rng.integers(len(manifold.angular_frequencies), size=ONSET_COUNT)
    real, imag = state.steering[:2, STEERING_VECTOR][..., bins].transpose(1, 0, 3, 2)
    signals = sample_complex_normal(rng, 2, ONSET_COUNT)
    if delay_s is not None:
        signals[1] = signals[0] * np.exp(-1j * manifold.angular_frequencies[bins] * delay_s)
    vectors = (signals[..., None] * (real + 1j * imag)).sum(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    onsets = Onsets(np.array([0, ONSET_COUNT]), bins, np.full(ONSET_COUNT, 5.0), vectors)
    ones = np.ones(ONSET_COUNT)
    mixture = Mixture(np.full(2, 0.5), 0.0, np.ones((2, ONSET_COUNT)), ones, ones)

    correlations = make_precedence_state(manifold)
    assert expected == [
        detect_delayed_copy(manifold, state.tracks, slot, state.steering, onsets, mixture, correlations)
        for slot in range(2)
    ]
