"""The STFT and the packed Hermitian matrices."""

import numpy as np
import pytest
from scenes import sample_complex_normal, split_randomly

from bnp_audition.dsp.hermitian import (
    compute_log_determinants,
    pack_hermitian,
    pack_outer_product,
    update_inverse_rank_one,
)
from bnp_audition.dsp.stft import Framing, StreamingIstft, StreamingStft, compute_stft


def sample_positive_definite_matrices(rng, matrix_count, dimension):
    factors = sample_complex_normal(rng, matrix_count, dimension, 2 * dimension)
    return factors @ factors.conj().transpose(0, 2, 1)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100, 96000])
@pytest.mark.parametrize("hop_s", [0.01, 0.016, 0.032])
def test_inverse_stft_reconstructs_the_signal(rate, hop_s):
    audio = np.random.default_rng(0).standard_normal((rate // 3 + 7, 3)).astype(np.float32)
    framing = Framing.from_seconds(rate, 0.064, hop_s)
    reconstructed = StreamingIstft(framing, 3).process(compute_stft(audio, framing))[framing.overlap_length :][
        : len(audio)
    ]
    np.testing.assert_allclose(reconstructed, audio, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_streaming_stft_is_independent_of_block_size(seed):
    audio = np.random.default_rng(seed).standard_normal((5000, 2)).astype(np.float32)
    framing = Framing.from_seconds(16000, 0.032, 0.01)
    stft = StreamingStft(framing, 2)
    spectra = [stft.process(block) for block in split_randomly(audio, seed)] + [stft.flush()]
    np.testing.assert_allclose(np.concatenate(spectra), compute_stft(audio, framing), atol=1e-4)


@pytest.mark.parametrize("dimension", [1, 2, 3, 8, 16])
def test_packed_quadratic_form_determinant_and_inverse_match_numpy(dimension):
    rng = np.random.default_rng(dimension)
    matrices = sample_positive_definite_matrices(rng, 5, dimension)
    vector = sample_complex_normal(rng, dimension)
    np.testing.assert_allclose(
        pack_hermitian(matrices) @ pack_outer_product(vector), (vector.conj() @ matrices @ vector).real
    )

    packed = np.ascontiguousarray(pack_hermitian(matrices).T)
    expected_log_determinants = np.linalg.slogdet(matrices)[1]
    np.testing.assert_allclose(compute_log_determinants(packed.copy(), False), expected_log_determinants)
    np.testing.assert_allclose(compute_log_determinants(packed, True), expected_log_determinants)
    np.testing.assert_allclose(packed.T, pack_hermitian(np.linalg.inv(matrices)), atol=1e-10)


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_rank_one_update_matches_direct_inversion(sign):
    rng = np.random.default_rng(0)
    matrix = sample_positive_definite_matrices(rng, 1, 4)[0]
    vector = 0.3 * sample_complex_normal(rng, 4)
    updated_matrix = matrix + sign * np.outer(vector, vector.conj())
    inverse = pack_hermitian(np.linalg.inv(matrix))
    log_determinant_change = update_inverse_rank_one(inverse, vector, sign, np.empty(4, complex), np.empty(16))
    np.testing.assert_allclose(inverse, pack_hermitian(np.linalg.inv(updated_matrix)), atol=1e-12)
    assert log_determinant_change == pytest.approx(np.linalg.slogdet(updated_matrix)[1] - np.linalg.slogdet(matrix)[1])
