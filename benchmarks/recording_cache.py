"""Sound files of any size and duration for the speed benchmarks."""

from __future__ import annotations

from pathlib import Path

import soundfile
import soxr

from benchmarks.scenes import ARRAYS_BY_MICROPHONE_COUNT, simulate_room_scene
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from bnp_audition import api
from bnp_audition.utils.array_types import Audio

_SCENE_DURATION_S = 20


class RecordingCache:
    """Writes recordings of two speakers from `corpus` into `directory`, each on first use."""

    def __init__(self, corpus: SpeechCorpus, directory: Path) -> None:
        self._corpus = corpus
        self._directory = directory
        self._audio_by_microphone_count: dict[int, Audio] = {}

    def get_paths(self, microphone_count: int, rate: int, duration_s: int) -> tuple[Path, Path]:
        """Return the paths of a recording and of its array file.

        Args:
            microphone_count: A key of `ARRAYS_BY_MICROPHONE_COUNT`.
            rate: The sample rate, in Hz.
            duration_s: The duration, in seconds. One scene is repeated to fill it.
        """
        recording_path = self._directory / f"{microphone_count}_{rate}_{duration_s}.wav"
        array_path = self._directory / f"{microphone_count}.yaml"
        if not recording_path.exists():
            array_path.write_text(api.array_to_yaml(ARRAYS_BY_MICROPHONE_COUNT[microphone_count]))
            audio = soxr.resample(self._get_audio(microphone_count), SAMPLE_RATE, rate)
            with soundfile.SoundFile(recording_path, "w", rate, microphone_count, "PCM_16") as file:
                for start_s in range(0, duration_s, _SCENE_DURATION_S):
                    file.write(audio[: (duration_s - start_s) * rate])
        return recording_path, array_path

    def _get_audio(self, microphone_count: int) -> Audio:
        if microphone_count not in self._audio_by_microphone_count:
            rt60_s = 0.15 if microphone_count == 2 else 0.4  # Ding's methods detect little in a reverberant room
            signals = self._corpus.draw_signals(2, _SCENE_DURATION_S)
            scene = simulate_room_scene(signals, microphone_count, rt60_s, self._corpus.rng)
            self._audio_by_microphone_count[microphone_count] = scene.audio
        return self._audio_by_microphone_count[microphone_count]
