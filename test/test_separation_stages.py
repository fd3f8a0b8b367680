"""The utterance boundaries and the controls of the separator stages, given known tracks."""

import numpy as np
import pytest
from scenes import CIRCULAR_ARRAY_4, RATE, simulate_speakers

from bnp_audition.datatypes import TrackedSource
from bnp_audition.dsp.stft import Framing, compute_stft
from bnp_audition.separation.beamforming.offline import OfflineBeamformer
from bnp_audition.separation.beamforming.online import OnlineBeamformer
from bnp_audition.separation.beamforming.settings import FollowingSettings
from bnp_audition.separation.synthesis import SourceSynthesizer
from bnp_audition.tracking.trajectories import Trajectory

BLOCK_SAMPLE_COUNT = 512


def get_utterance_times_s(chunks):
    """Return the (start, end) of each utterance in the `chunks` of one source."""
    starts = {}
    for chunk in chunks:
        starts.setdefault(chunk.utterance, chunk.first_sample)
    last_chunks = [chunk for chunk in chunks if chunk.end_of_utterance]
    return (
        np.array([(starts[chunk.utterance], chunk.first_sample + len(chunk.samples)) for chunk in last_chunks]) / RATE
    )


def run_online_beamformer(beamformer, audio, active_until_s):
    chunks = []
    for start in range(0, len(audio), BLOCK_SAMPLE_COUNT):
        source = TrackedSource(1, 70, 0, 1.0, active=start / RATE < active_until_s)
        chunks += beamformer.process(audio[start : start + BLOCK_SAMPLE_COUNT], [source])
    return chunks + beamformer.flush()


def test_synthesizer_reconstructs_the_input_and_clips_to_its_length():
    framing = Framing(RATE, 64, 16)
    audio = np.random.default_rng(0).standard_normal((1001, 1))
    frames = compute_stft(audio, framing)[:, :, 0]
    source = TrackedSource(1, 0, 0, 1.0)
    synthesizer = SourceSynthesizer(framing)
    chunks = [
        synthesizer.synthesize_chunk(source, 0, frames[:10], 160),
        synthesizer.synthesize_chunk(source, 10, frames[10:], len(audio)),
        *synthesizer.flush(len(audio)),
    ]
    assert [chunk.first_sample for chunk in chunks] == [0, 160 - framing.overlap_length, len(audio)]
    np.testing.assert_allclose(np.concatenate([chunk.samples for chunk in chunks]), audio[:, 0], atol=1e-5)


def test_offline_beamformer_pads_utterances_and_splits_only_at_pauses_over_1_3_s():
    mixture, _ = simulate_speakers(CIRCULAR_ARRAY_4, [70], duration_s=6)
    trajectory = Trajectory(1, np.array([[time_s, 70, 0, 1, 1] for time_s in (1.0, 2.25, 3.7, 3.8)]))
    beamformer = OfflineBeamformer(CIRCULAR_ARRAY_4, RATE, [trajectory], utterances=True)
    chunks = beamformer.process(mixture) + beamformer.flush()
    # The audio extends up to half a frame, 32 ms, beyond the padding.
    np.testing.assert_allclose(get_utterance_times_s(chunks), [(0.5, 3.05), (3.2, 4.6)], atol=0.033)


@pytest.mark.parametrize("hang_s", [0.0, 0.3, 0.8])
def test_online_beamformer_ends_an_utterance_after_the_updated_hangover_time(hang_s):
    mixture, _ = simulate_speakers(CIRCULAR_ARRAY_4, [70], duration_s=2)
    beamformer = OnlineBeamformer(CIRCULAR_ARRAY_4, settings=FollowingSettings(hang_s=5))
    beamformer.update_settings(FollowingSettings(hang_s=hang_s))
    chunks = run_online_beamformer(beamformer, mixture, active_until_s=1)
    np.testing.assert_allclose(get_utterance_times_s(chunks), [(0, 1 + hang_s)], atol=0.033)


def test_online_beamformer_applies_the_updated_post_filter_and_stops_at_the_end_of_the_input():
    mixture = simulate_speakers(CIRCULAR_ARRAY_4, [70, -40], duration_s=1)[0][:12_345]
    settings = FollowingSettings(post_filter=1)
    updated_beamformer = OnlineBeamformer(CIRCULAR_ARRAY_4)
    updated_beamformer.update_settings(settings)
    updated, expected, default = (
        np.concatenate([chunk.samples for chunk in run_online_beamformer(beamformer, mixture, np.inf)])
        for beamformer in (
            updated_beamformer,
            OnlineBeamformer(CIRCULAR_ARRAY_4, settings=settings),
            OnlineBeamformer(CIRCULAR_ARRAY_4),
        )
    )
    assert len(updated) == len(mixture)
    np.testing.assert_array_equal(updated, expected)
    assert np.sum(updated**2) < np.sum(default**2)
