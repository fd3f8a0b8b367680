"""The self-contained HTML report: an azimuth plot, and a spectrogram and an audio player for each source."""

from __future__ import annotations

import base64
import html
import io
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from PIL import Image

from bnp_audition.readers.recording import Recording
from bnp_audition.utils.array_types import Array
from bnp_audition.visualization.azimuth_plot import render_azimuth_plot
from bnp_audition.visualization.colors import get_source_hex_color

_MAX_EXCERPT_S = 30
_MAX_SOURCES = 12
_EXCERPT_RATE = 16_000  # Hz
_FFT_SIZE = 512
_SPECTROGRAM_FRAME_COUNT = 820  # one for each pixel of the azimuth plot's time axis
_DYNAMIC_RANGE_DB = 70
_COLORMAP_STOPS = np.array([(8, 8, 30), (70, 20, 110), (190, 55, 85), (250, 150, 20), (252, 250, 190)])  # RGB
_STYLE = """
body { font: 15px/1.45 sans-serif; color: #222; max-width: 900px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.1em; margin: 1.5em 0 0 }
p { margin: .2em 0 .5em; color: #555; overflow-wrap: anywhere }
img, audio { display: block; width: 91.1%; margin: 0 0 .4em 6.9% } img { height: 150px }
"""


@dataclass(frozen=True)
class ReportSource:
    """One source's entry in the report.

    Attributes:
        id: The source id.
        caption: Plain text shown under the heading.
        files: The source's mono WAV files, each with its start time in the recording, in seconds.
        onset_s: Time in seconds at which the source first becomes active. Its excerpt starts there if possible.
    """

    id: int
    caption: str
    files: Sequence[tuple[Path, float]]
    onset_s: float = 0.0


def render_report(
    recording: Recording,
    reference_channel: int,
    duration_s: float,
    track_points: Array,
    sources: Sequence[ReportSource],
) -> str:
    """Return the report as an HTML document with embedded images and audio.

    Args:
        recording: The input recording.
        reference_channel: Index of the channel that represents the mixture.
        duration_s: Duration of the recording in seconds.
        track_points: Shape (points, 3): time in seconds, source id, and azimuth in degrees.
        sources: The separated sources. Only the first `_MAX_SOURCES` get a section.
    """
    excerpt_s = min(duration_s, _MAX_EXCERPT_S)
    one_second_blocks = itertools.islice(recording.read_blocks(recording.rate), _MAX_EXCERPT_S)
    mixture = np.concatenate([block[:, reference_channel] for block in one_second_blocks])
    mixture = _resample_excerpt(mixture, recording.rate)
    mixture -= mixture.mean()
    mixture_peak = float(abs(mixture).max(initial=0)) or 1.0
    max_level_db = _compute_spectrogram_db(mixture / mixture_peak).max()

    caption = "One microphone" + _describe_excerpt(0, excerpt_s, duration_s)
    sections = [_render_section("Mixture", caption, mixture / mixture_peak, max_level_db)]
    for source in sources[:_MAX_SOURCES]:
        start_s = min(source.onset_s, duration_s - excerpt_s)
        title_html = f'<span style="color:{get_source_hex_color(source.id)}">●</span> Source with id {source.id}'
        caption = source.caption + _describe_excerpt(start_s, excerpt_s, duration_s)
        excerpt = _read_excerpt(source.files, start_s, excerpt_s) / mixture_peak
        sections.append(_render_section(title_html, caption, excerpt, max_level_db))

    # A file name that is not valid UTF-8 contains surrogates, which could not be written.
    name_html = html.escape(Path(recording.name).name.encode(errors="replace").decode())
    summary = f"{len(sources)} {'source' if len(sources) == 1 else 'sources'} in {duration_s:.1f} s"
    if len(sources) > _MAX_SOURCES:
        summary += f"; the first {_MAX_SOURCES} are below"
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        f"<title>Sources in {name_html}</title><style>{_STYLE}</style>\n<h1>Sources in {name_html}</h1>\n"
        f"<p>{summary}. Spectrograms run from 0 to 8 kHz, and share one scale.</p>\n"
        f"{render_azimuth_plot(track_points, duration_s)}{''.join(sections)}</html>\n"
    )


def _describe_excerpt(start_s: float, excerpt_s: float, duration_s: float) -> str:
    """Return a caption suffix with the excerpt's time range, or "" if the excerpt is the entire recording."""
    return "" if excerpt_s >= duration_s else f", shown from {start_s:.0f} to {start_s + excerpt_s:.0f} s"


def _resample_excerpt(samples: Array, rate: int) -> Array:
    return samples if rate == _EXCERPT_RATE else soxr.resample(samples, rate, _EXCERPT_RATE)


def _read_excerpt(files: Iterable[tuple[Path, float]], start_s: float, excerpt_s: float) -> Array:
    """Return `excerpt_s` seconds from `start_s` of the sum of `files`, each placed at its own start time."""
    excerpt = np.zeros(round(excerpt_s * _EXCERPT_RATE), np.float32)
    for path, file_start_s in files:
        if file_start_s >= start_s + excerpt_s:
            continue
        with soundfile.SoundFile(bytes(path)) as sound_file:
            rate = sound_file.samplerate
            sound_file.seek(min(round(max(start_s - file_start_s, 0) * rate), sound_file.frames))
            samples = _resample_excerpt(sound_file.read(round(excerpt_s * rate), "float32"), rate)
        offset = round(max(file_start_s - start_s, 0) * _EXCERPT_RATE)
        destination = excerpt[offset : offset + len(samples)]
        destination += samples[: len(destination)]
    return excerpt


def _compute_spectrogram_db(samples: Array) -> Array:
    """Return the magnitude spectrogram in dB, of shape (bins, frames), with the highest frequency first."""
    frame_starts = np.linspace(0, max(len(samples) - 1, 0), _SPECTROGRAM_FRAME_COUNT).astype(int)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, _FFT_SIZE // 2), _FFT_SIZE)[frame_starts]
    magnitudes = abs(np.fft.rfft(frames * np.hanning(_FFT_SIZE).astype(np.float32)))
    return 20 * np.log10(magnitudes.T[::-1] + np.float32(1e-9))


def _encode_spectrogram_jpeg(samples: Array, max_level_db: float) -> bytes:
    relative_levels_db = _compute_spectrogram_db(samples) - max(max_level_db, 0)
    color_indices = (255 * (1 + relative_levels_db / _DYNAMIC_RANGE_DB)).clip(0, 255).astype(np.uint8)
    stop_indices = np.linspace(0, 255, len(_COLORMAP_STOPS))
    palette = np.array([np.interp(range(256), stop_indices, component) for component in _COLORMAP_STOPS.T], np.uint8)
    image = Image.fromarray(np.ascontiguousarray(color_indices))
    image.putpalette(palette.T.tobytes())
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def _encode_wav(samples: Array) -> bytes:
    """Return `samples` as a 16-bit WAV file, attenuated so that its peak is at most 0.9."""
    buffer = io.BytesIO()
    soundfile.write(buffer, 0.9 * samples / abs(samples).max(initial=1), _EXCERPT_RATE, "PCM_16", format="WAV")
    return buffer.getvalue()


def _render_section(title_html: str, caption: str, samples: Array, max_level_db: float) -> str:
    jpeg_base64 = base64.b64encode(_encode_spectrogram_jpeg(samples, max_level_db)).decode()
    wav_base64 = base64.b64encode(_encode_wav(samples)).decode()
    return (
        f"<h2>{title_html}</h2><p>{html.escape(caption)}</p>\n"
        f'<img alt="spectrogram" src="data:image/jpeg;base64,{jpeg_base64}">\n'
        f'<audio controls src="data:audio/wav;base64,{wav_base64}"></audio>\n'
    )
