"""Runs benchmarks, prints their tables, and replaces the same tables in docs/performance.md."""

from __future__ import annotations

import importlib
from pathlib import Path

import click

from benchmarks.tables import replace_table
from bnp_audition.utils.blas_threads import limit_blas_threads

BENCHMARK_NAMES = (
    "tracking",
    "separation",
    "recognition",
    "dereverberation",
    "orders",
    "stereo",
    "peers_speed",
    "speed",
    "nodes",
    "soak",
)
"""Each is a module whose `run_benchmark(corpus)` yields tables."""
PERFORMANCE_PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARK_NAMES))
@click.option(
    "--speech",
    "speech_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="A directory with a subdirectory of WAV or FLAC files for each of three or more speakers, as in LibriSpeech.",
)
def main(names: tuple[str, ...], speech_directory: Path) -> None:
    """Run the named benchmarks, or all of them. Set ODAS_DIR to a built checkout of ODAS to include it."""
    limit_blas_threads()
    from benchmarks.speech_corpus import SpeechCorpus  # NumPy must load after the thread limit is set

    for name in names or BENCHMARK_NAMES:
        for table in importlib.import_module(f"benchmarks.{name}").run_benchmark(SpeechCorpus(speech_directory)):
            click.echo(f"{table.name}\n{table}\n")
            PERFORMANCE_PAGE.write_text(replace_table(PERFORMANCE_PAGE.read_text(), table))


main()
