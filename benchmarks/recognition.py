"""Whisper's word error rate before and after separation. It requires torch, transformers and transcripts."""

from __future__ import annotations

import importlib.util
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import click
import jiwer
import numpy as np

from benchmarks.metrics import assign_outputs
from benchmarks.scenes import Scene, simulate_room_scene
from benchmarks.separation import separate_scene
from benchmarks.speech_corpus import SAMPLE_RATE, SpeechCorpus
from benchmarks.tables import Table
from bnp_audition.api import FollowingSettings
from bnp_audition.utils.array_types import Array

_PADDING_LENGTH = SAMPLE_RATE // 2  # silence after the longest utterance, for its reverberation
_DECODING_OPTIONS = {"language": "en", "task": "transcribe", "max_new_tokens": 80, "num_beams": 1}


def run_benchmark(corpus: SpeechCorpus) -> Iterator[Table]:
    """Yield the table `recognition`, with speech and transcripts from `corpus`."""
    if not importlib.util.find_spec("transformers") or not corpus.draw_utterances(1, 1, 30)[0][1].strip():
        click.echo("Skipping recognition: it requires `pip install torch transformers`, and transcripts.", err=True)
        return
    from transformers import logging, pipeline

    logging.set_verbosity_error()
    recognizer = pipeline("automatic-speech-recognition", "openai/whisper-base")

    references = []
    hypotheses_by_condition = defaultdict(list)
    for microphone_count, source_count, rt60_s in itertools.product((4, 8), (2, 3), (0.3, 0.5)):
        utterances = corpus.draw_utterances(source_count, min_duration_s=8, max_duration_s=13)
        sample_count = max(len(signal) for signal, _ in utterances) + _PADDING_LENGTH
        signals = [np.pad(signal, (0, sample_count - len(signal))) for signal, _ in utterances]
        scene = simulate_room_scene(signals, microphone_count, rt60_s, corpus.rng)
        references += [_normalize_text(transcript) for _, transcript in utterances]
        for condition, outputs in _make_conditions(scene).items():
            for output in outputs:
                samples = (0.5 * output / abs(output).max()).astype(np.float32)
                hypothesis = recognizer(samples, generate_kwargs=_DECODING_OPTIONS)["text"]
                hypotheses_by_condition[condition].append(_normalize_text(hypothesis))
    table = Table("recognition", ["Audio", f"Word error rate, of {len(' '.join(references).split())} words"])
    for condition, hypotheses in hypotheses_by_condition.items():
        table.add_row(condition, f"{jiwer.wer(references, hypotheses):.0%}")
    yield table


def _make_conditions(scene: Scene) -> dict[str, Sequence[Array]]:
    """Return, for each row of the table, the signal that is transcribed for each source of `scene`."""

    def separate_sources(**options: Any) -> list[Array]:
        return assign_outputs(separate_scene(scene, **options)[0], scene)

    return {
        "One microphone": [scene.audio[:, 0]] * len(scene.source_signals),
        "`separate --stream`": separate_sources(stream=True),
        "The same, with `post_filter` 0": separate_sources(stream=True, settings=FollowingSettings(post_filter=0)),
        "The same, with `post_filter` 1": separate_sources(stream=True, settings=FollowingSettings(post_filter=1)),
        "`separate`": separate_sources(),
        "The clean speech": scene.source_signals,
    }


def _normalize_text(text: str) -> str:
    return re.sub(r"[^a-z' ]", " ", text.lower().replace("mr.", "mister"))
