#!/usr/bin/env python3
"""Prints the source id, azimuth and Whisper transcript of each utterance. Requires `pip install torch transformers`."""

import math
from contextlib import suppress

import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from transformers import pipeline

from bnp_audition.msg import SourceAudio

MAX_SEGMENT_SAMPLES = 25 * 16_000  # Whisper's input is limited to 30 s
MIN_SPEECH_PROBABILITY = 0.5
QUEUE_DEPTH = 2000  # messages accumulate while Whisper runs


class TranscribeNode(Node):
    """Buffers each source's audio from `separated`, and transcribes it at the end of the utterance."""

    def __init__(self) -> None:
        super().__init__("transcribe")
        model_name = self.declare_parameter("model", "openai/whisper-base").value
        self.recognizer = pipeline("automatic-speech-recognition", model_name)
        self.chunks_by_source_id: dict[int, list[np.ndarray]] = {}
        self.create_subscription(SourceAudio, "separated", self.on_audio, QUEUE_DEPTH)

    def on_audio(self, message: SourceAudio) -> None:
        source = message.source
        chunks = self.chunks_by_source_id.setdefault(source.id, [])
        chunks.append(np.asarray(message.audio.data))
        if message.end_of_utterance or sum(map(len, chunks)) > MAX_SEGMENT_SAMPLES:
            audio = np.concatenate(self.chunks_by_source_id.pop(source.id))
            is_non_speech = source.speech_probability < MIN_SPEECH_PROBABILITY  # false if it is unknown (NaN)
            if audio.any() and not is_non_speech:
                text = self.recognizer(audio / abs(audio).max())["text"].strip()
                print(f"{source.id} at {math.degrees(source.azimuth):.0f}°: {text}", flush=True)


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(TranscribeNode())
