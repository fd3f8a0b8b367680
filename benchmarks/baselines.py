"""The baseline methods from pyroomacoustics and nara_wpe. AuxIVA and NormMUSIC are given the number of sources."""

from __future__ import annotations

import numpy as np
import pyroomacoustics
from nara_wpe.wpe import wpe_v8

from benchmarks.speech_corpus import SAMPLE_RATE
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.dsp.stft import Framing, StreamingIstft, compute_stft
from bnp_audition.utils.array_types import Array, Audio, Spectra


def dereverberate_with_nara_wpe(audio: Audio, tap_count: int = 10, delay_frames: int = 3) -> Audio:
    """Return `audio` dereverberated by three iterations of nara_wpe.

    Args:
        audio: The input at `SAMPLE_RATE`, of shape (samples, channels).
        tap_count: The length of the prediction filter, in frames of 8 ms.
        delay_frames: The prediction delay.
    """
    framing = Framing(SAMPLE_RATE, 512, 128)
    spectra = compute_stft(audio, framing).transpose(1, 2, 0).astype(complex, order="C")
    output_spectra = wpe_v8(spectra, tap_count, delay_frames, iterations=3).transpose(2, 0, 1)
    return _compute_istft(output_spectra, framing, len(audio))


def separate_with_wpe_and_auxiva(audio: Audio, source_count: int) -> list[Array]:
    """Return `source_count` signals, at most one for each channel, from `audio` of shape (samples, channels)."""
    framing = Framing(SAMPLE_RATE, 2048, 512)
    spectra = compute_stft(dereverberate_with_nara_wpe(audio), framing).astype(complex)
    output_spectra = pyroomacoustics.bss.auxiva(spectra, n_src=min(source_count, audio.shape[1]), n_iter=30)
    return list(_compute_istft(output_spectra, framing, len(audio)).T)


def locate_with_normmusic(audio: Audio, array: MicrophoneArray, source_count: int) -> list[float]:
    """Return the azimuths in degrees that NormMUSIC estimates on a 1° grid.

    Args:
        audio: The input at `SAMPLE_RATE`, of shape (samples, microphones).
        array: The microphone array.
        source_count: The number of sources. At most one fewer than the number of microphones is estimated.
    """
    azimuths = np.radians(np.arange(-90, 91) if array.mirror_ambiguous else np.arange(-180, 180))
    estimator = pyroomacoustics.doa.NormMUSIC(
        array.positions[:, :2].T, SAMPLE_RATE, 512, num_src=min(source_count, len(array) - 1), azimuth=azimuths
    )
    estimator.locate_sources(compute_stft(audio, Framing(SAMPLE_RATE, 512, 256)).T, freq_range=[300, 3500])
    return np.degrees(estimator.azimuth_recon).tolist()


def _compute_istft(spectra: Spectra, framing: Framing, sample_count: int) -> Audio:
    return StreamingIstft(framing, spectra.shape[2]).process(spectra)[framing.overlap_length :][:sample_count]
