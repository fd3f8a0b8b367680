"""The cACGMM and MVDR kernels, compared with plain NumPy implementations of the papers' equations."""

import numpy as np
import pytest
from scenes import RATE, sample_complex_normal

from bnp_audition.arrays.steering import compute_diffuse_whitening, compute_steering_vectors
from bnp_audition.datatypes import Direction
from bnp_audition.dsp.hermitian import pack_hermitian
from bnp_audition.dsp.stft import Framing
from bnp_audition.separation.beamforming.cacgmm import COVARIANCE, SCATTER, Cacgmm
from bnp_audition.separation.beamforming.mvdr import MvdrBeamformer
from bnp_audition.separation.beamforming.whitened_band import WhitenedBand
from bnp_audition.simulation.free_field import make_circular_array

FRAMING = Framing(RATE, 64, 16)
BIN_COUNT = len(FRAMING.frequencies)
PRIOR_WEIGHT = 10.0
SOURCE_DIRECTIONS = np.array([Direction(30).vector, Direction(-100).vector])


@pytest.fixture(params=[3, 4, 8], ids=lambda microphone_count: f"{microphone_count} microphones")
def band(request):
    return WhitenedBand(make_circular_array(request.param, 0.08), FRAMING, 8000)


def pack_matrices(matrices):
    """Convert complex (components, bins, M, M) to the kernels' packed (components, M², bins)."""
    return pack_hermitian(matrices).transpose(0, 2, 1).astype(np.float32, order="C")


def compute_outer_products(vectors):
    return vectors[..., :, None] * vectors[..., None, :].conj()


def compute_traces(matrices):
    return np.trace(matrices, axis1=-2, axis2=-1).real[..., None, None]


def whiten_vectors(band, vectors):
    """Whiten complex vectors of shape (..., bins, M)."""
    return np.einsum("fmn,...fn->...fm", compute_diffuse_whitening(band.array, band.frequencies), vectors)


def simulate_spectra(band, rng, frame_count=40):
    """Return spectra (frames, all bins, M) of two sparse sources in noise. The second is silent in the first half."""
    steering = compute_steering_vectors(band.array, FRAMING.frequencies, SOURCE_DIRECTIONS)
    signals = sample_complex_normal(rng, frame_count, BIN_COUNT, 2) ** 3
    signals[: frame_count // 2, :, 1] = 0
    noise = 0.05 * sample_complex_normal(rng, frame_count, BIN_COUNT, len(band.array))
    return (np.einsum("tfk,fkm->tfm", signals, steering) + noise).astype(np.complex64)


def make_reference_priors(band):
    """Return the priors (components, bins, M, M) of the diffuse field, the nadir and the two sources."""
    microphone_count = len(band.array)
    directions = np.array([Direction(0, -90).vector, *SOURCE_DIRECTIONS])
    whitening = compute_diffuse_whitening(band.array, band.frequencies)
    direct = compute_outer_products(compute_steering_vectors(band.array, band.frequencies, directions).swapaxes(0, 1))
    wavenumbers = 2 * np.pi * band.frequencies[:, None, None] / 343
    response_variances = np.interp(band.frequencies, [800, 2000], [0.003, 0.03])[:, None, None]
    for covariance, direction in zip(direct[1:], SOURCE_DIRECTIONS, strict=True):
        advances = band.array.positions @ direction
        sagittas = (np.cross(band.array.positions, direction) ** 2).sum(axis=1) / 2
        variances = (1.5 * (sagittas[:, None] - sagittas)) ** 2 + (0.25 * (advances[:, None] - advances)) ** 2
        covariance /= 1 + variances * wavenumbers**2 / 2
        covariance += response_variances / microphone_count * np.eye(microphone_count)
    direct = whitening @ direct @ whitening
    directional = (microphone_count * direct / compute_traces(direct) + 0.2 * np.eye(microphone_count)) / 1.2
    diffuse = np.broadcast_to(np.eye(microphone_count), directional[:1].shape)
    return PRIOR_WEIGHT * np.concatenate([diffuse, directional])


def run_reference_iteration(observations, scatter, priors, weight_bins, frame_stride):
    """Run an M-step and an E-step (Ito, Araki and Nakatani, 2016) on `observations` (frames, bins, M).

    Return the masks (frames, components, bins), and the new scatter and covariance (components, bins, M, M).
    """
    frame_count, _, microphone_count = observations.shape
    shapes = scatter + priors
    shapes = microphone_count * shapes / compute_traces(shapes) + 1e-4 * np.eye(microphone_count)
    shapes[0] += (1 - 1e-4) * np.eye(microphone_count)
    masks = []
    scatter = np.zeros_like(shapes)
    covariance = np.zeros_like(shapes)
    for t, frame in enumerate(observations):
        unit_vectors = frame / np.linalg.norm(frame, axis=1, keepdims=True)
        forms = np.einsum("fm,kfmn,fn->kf", unit_vectors.conj(), np.linalg.inv(shapes), unit_vectors).real
        densities = 1 / (np.linalg.det(shapes).real * forms**microphone_count)
        densities = np.maximum(densities, 1e-9 * densities.max(axis=0))  # the kernel's floor, not in the paper
        mask = densities / densities.sum(axis=0)
        for _ in range(3):
            weights = mask[:, weight_bins].mean(axis=1) + 0.01
            mask = weights[:, None] * densities / (weights @ densities)
        masks.append(mask)
        if (frame_count - 1 - t) % frame_stride == 0:
            active_mask = mask * (weights > 0.015)[:, None]
            scatter += (microphone_count * active_mask / forms)[..., None, None] * compute_outer_products(unit_vectors)
            covariance += active_mask[..., None, None] * compute_outer_products(frame)
    return np.array(masks), scatter, covariance


def assert_close_in_each_bin(actual, expected, tolerance):
    """Compare arrays of shape (..., entries, bins), relative to the largest entry of each bin."""
    assert actual.shape == expected.shape
    assert (abs(actual - expected) <= tolerance * abs(expected).max(axis=-2, keepdims=True)).all()


@pytest.mark.parametrize("frame_stride", [1, 2])
def test_cacgmm_masks_and_statistics_match_reference_over_three_iterations(band, frame_stride):
    spectra = simulate_spectra(band, np.random.default_rng(0))
    mixture = Cacgmm(band, prior_weight=PRIOR_WEIGHT, frame_stride=frame_stride)
    source_priors = [mixture.make_prior(direction) for direction in SOURCE_DIRECTIONS]
    statistics = mixture.make_statistics(4)
    reference_observations = whiten_vectors(band, spectra[:, band.bins])
    reference_priors = make_reference_priors(band)
    expected_scatter = 0
    for _ in range(3):
        parameters = mixture.estimate_parameters(statistics, source_priors)
        statistics = mixture.make_statistics(4)
        masks = mixture.estimate_masks(band.whiten_spectra(spectra), parameters, statistics)
        expected_masks, expected_scatter, expected_covariance = run_reference_iteration(
            reference_observations, expected_scatter, reference_priors, band.frequencies < 6000, frame_stride
        )
        np.testing.assert_allclose(masks, expected_masks, atol=1e-3)
        assert_close_in_each_bin(statistics[SCATTER], pack_matrices(expected_scatter), 2e-3)
        assert_close_in_each_bin(statistics[COVARIANCE], pack_matrices(expected_covariance), 2e-3)


def test_cacgmm_accumulates_only_the_selected_statistics(band):
    observations = band.whiten_spectra(simulate_spectra(band, np.random.default_rng(1)))
    mixture = Cacgmm(band, prior_weight=PRIOR_WEIGHT)
    complete, selected = mixture.make_statistics(4), mixture.make_statistics(4)
    parameters = mixture.estimate_parameters(complete, [*map(mixture.make_prior, SOURCE_DIRECTIONS)])
    mixture.estimate_masks(observations, parameters, complete)
    mixture.estimate_masks(
        observations, parameters, selected, accumulate_scatter=False, accumulate_covariance=np.arange(4) == 2
    )
    assert np.argwhere(selected.any(axis=(2, 3))).tolist() == [[COVARIANCE, 2]]
    np.testing.assert_array_equal(selected[COVARIANCE, 2], complete[COVARIANCE, 2])


def test_learned_prior_matches_reference(band):
    microphone_count, bin_count = len(band.array), len(band.frequencies)
    samples = sample_complex_normal(np.random.default_rng(3), 30, 1, bin_count, microphone_count)
    scatter = compute_outer_products(samples).sum(axis=0)
    mixture = Cacgmm(band, prior_weight=PRIOR_WEIGHT)
    learned = mixture.learn_prior(mixture.make_prior(SOURCE_DIRECTIONS[0]), pack_matrices(scatter)[0])

    whitening = compute_diffuse_whitening(band.array, band.frequencies)
    shapes = np.linalg.inv(whitening) @ (scatter[0] + make_reference_priors(band)[2]) @ np.linalg.inv(whitening)
    plane_waves = compute_outer_products(
        compute_steering_vectors(band.array, band.frequencies, SOURCE_DIRECTIONS)[:, 0]
    )
    is_neighbor = abs(band.frequencies[:, None] - band.frequencies) <= 250
    deviations = np.einsum("fg,gmn->fmn", is_neighbor, shapes / compute_traces(shapes) / plane_waves)
    expected = whitening @ (deviations * plane_waves) @ whitening
    expected *= PRIOR_WEIGHT * microphone_count / compute_traces(expected)
    assert_close_in_each_bin(learned.scatter, pack_matrices(expected[None])[0], 2e-3)


@pytest.mark.parametrize("target_index", [0, 2])
@pytest.mark.parametrize("cutoff_snr", [0.0, 5.0])
def test_mvdr_weights_match_reference(band, target_index, cutoff_snr):
    microphone_count = len(band.array)
    samples = sample_complex_normal(np.random.default_rng(2), 5, 3, len(band.frequencies), microphone_count)
    covariances = compute_outer_products(samples).sum(axis=0)
    beamformer = MvdrBeamformer(band, diagonal_loading=0.01, cutoff_snr=cutoff_snr)
    weights = beamformer.compute_weights(pack_matrices(covariances), target_index)

    # Souden, Benesty and Affes (2010): w = Φₙ⁻¹Φₛu / λ with λ = tr(Φₙ⁻¹Φₛ), times the gain λ² / (λ² + μ²).
    total = covariances.sum(axis=0)
    loading = 0.01 * compute_traces(total) / microphone_count * np.eye(microphone_count)
    ratio = np.linalg.solve(total - covariances[target_index] + loading, covariances[target_index])
    reference_vector = np.linalg.inv(compute_diffuse_whitening(band.array, band.frequencies))[:, 0]
    expected = np.einsum(
        "fmn,fn->mf", ratio / (compute_traces(ratio) + cutoff_snr**2 / compute_traces(ratio)), reference_vector
    )
    assert_close_in_each_bin(weights[0] + 1j * weights[1], expected, 1e-4)


def test_mvdr_is_distortionless_toward_the_target_and_nulls_the_interferer(band):
    plane_waves = compute_steering_vectors(band.array, FRAMING.frequencies, SOURCE_DIRECTIONS).swapaxes(0, 1)
    covariances = compute_outer_products(whiten_vectors(band, plane_waves[:, band.bins]))
    beamformer = MvdrBeamformer(band, diagonal_loading=1e-3)
    weights = beamformer.compute_weights(pack_matrices(covariances), 0)

    # The first frame contains only the target, and the second only the interferer.
    output = beamformer.extract_source(
        weights,
        band.whiten_spectra(plane_waves),
        np.ones((2, len(band.frequencies)), np.float32),
        plane_waves[:, :, 0],
        source_count=2,
        post_filter=0,
    )
    target_response, interferer_response = (output / plane_waves[:, :, 0])[:, band.bins]
    np.testing.assert_allclose(target_response, 1, atol=1e-3)
    assert abs(interferer_response).max() < 0.01
