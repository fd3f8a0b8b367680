"""The speech recordings that the user supplies with `--speech`."""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np
import soundfile
import soxr

from bnp_audition.simulation.signals import normalize_power
from bnp_audition.utils.array_types import Array

SAMPLE_RATE = 16_000
_MIN_SPEAKER_COUNT = 3


class SpeechCorpus:
    """Draws speech from `directory`, which has one subdirectory for each speaker.

    Attributes:
        rng: A seeded generator for all of a benchmark's random draws, so that its scenes are the same in every run.
    """

    def __init__(self, directory: Path) -> None:
        self.rng = np.random.default_rng(2027)
        paths_by_subdirectory = (
            sorted(path for path in subdirectory.rglob("*") if path.suffix.lower() in (".flac", ".wav"))
            for subdirectory in sorted(directory.iterdir())
        )
        self._paths_by_speaker = [paths for paths in paths_by_subdirectory if paths]
        if len(self._paths_by_speaker) < _MIN_SPEAKER_COUNT:
            raise click.UsageError(
                f"--speech {directory} has {len(self._paths_by_speaker)} subdirectories with WAV or FLAC files; "
                f"expected at least {_MIN_SPEAKER_COUNT}, one for each speaker."
            )

    def draw_signals(self, speaker_count: int, duration_s: float) -> list[Array]:
        """Return unit-power signals of `duration_s` seconds from `speaker_count` different speakers."""
        return [
            normalize_power(np.resize(signal, round(duration_s * SAMPLE_RATE)))
            for signal, _ in self.draw_utterances(speaker_count, duration_s, np.inf)
        ]

    def draw_utterances(
        self, speaker_count: int, min_duration_s: float, max_duration_s: float
    ) -> list[tuple[Array, str]]:
        """Return a unit-power concatenation of complete utterances, and its transcript, for each speaker.

        Args:
            speaker_count: The number of different speakers.
            min_duration_s: The duration in seconds from which no further utterance is appended.
            max_duration_s: The duration in seconds that no signal exceeds.
        """
        utterances = []
        for speaker_index in self.rng.permutation(len(self._paths_by_speaker))[:speaker_count]:
            paths = self._paths_by_speaker[speaker_index]
            signal = np.zeros(0)
            transcripts = []
            for index in self.rng.permutation(len(paths)):
                if len(signal) >= min_duration_s * SAMPLE_RATE:
                    break
                samples, rate = soundfile.read(paths[index], always_2d=True)
                if len(signal) / SAMPLE_RATE + len(samples) / rate <= max_duration_s:
                    signal = np.append(signal, soxr.resample(samples[:, 0], rate, SAMPLE_RATE))
                    transcripts.append(_read_transcript(paths[index]))
            utterances.append((normalize_power(signal), " ".join(transcripts)))
        return utterances


def _read_transcript(audio_path: Path) -> str:
    """Return the text of a .txt file with the stem of `audio_path`, or its line in LibriSpeech's list, or ""."""
    if audio_path.with_suffix(".txt").exists():
        return audio_path.with_suffix(".txt").read_text().strip()
    entries = (
        line.partition(" ") for path in audio_path.parent.glob("*.trans.txt") for line in path.read_text().splitlines()
    )
    return next((text for name, _, text in entries if name == audio_path.stem), "")
