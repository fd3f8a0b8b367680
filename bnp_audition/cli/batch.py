"""Runs a command on several recordings, one process for each core. An invalid recording does not stop the others."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from bnp_audition.errors import InputError
from bnp_audition.utils.blas_threads import limit_blas_threads


class Task(NamedTuple):
    """One recording, the path of its output, and whether it may show a progress bar because it is the only one."""

    recording: Path
    output: Path | None
    is_only_task: bool


def configure_process() -> None:
    """Set the BLAS thread count, the log format and the garbage collector's threshold for a command."""
    limit_blas_threads()
    logging.basicConfig(format="bnp-audition: %(message)s")
    gc.set_threshold(100_000)  # collections that traverse Numba's modules would take a fifth of a short run


def print_error(message: str) -> None:
    """Print `message` as one line on standard error."""
    click.echo(f"bnp-audition: {' '.join(message.split())}", err=True)


def run_batch(
    run_task: Callable[[Task], str | None], recordings: Sequence[Path], output: Path | None, output_suffix: str | None
) -> None:
    """Run a task for each recording, and print the text that it returns.

    Args:
        run_task: The command's work. It must be picklable.
        recordings: The input paths.
        output: The output path of a single recording, or the output directory of several.
        output_suffix: What follows each recording's stem in that directory, or None if the command only prints.
    """
    if len(recordings) == 1:
        _print_result(run_task(Task(recordings[0], output, is_only_task=True)))
        return
    if output_suffix is not None and output is None:
        raise InputError(f"{len(recordings)} recordings need an output directory; give one with `-o`.")
    for stem, count in Counter(path.stem.casefold() for path in recordings if output).most_common(1):
        if count > 1:
            raise InputError(f"{count} recordings are named {stem!r}, so their outputs would collide; rename them.")

    from concurrent.futures import ProcessPoolExecutor

    tasks = [Task(path, output and output / f"{path.stem}{output_suffix}", is_only_task=False) for path in recordings]
    pool = ProcessPoolExecutor(min(len(tasks), os.cpu_count() or 1), initializer=_configure_worker)
    has_failed = False
    try:
        for task, future in [(task, pool.submit(run_task, task)) for task in tasks]:
            try:
                _print_result(future.result())
            except InputError as error:
                print_error(str(error) if str(task.recording) in str(error) else f"{task.recording}: {error}")
                has_failed = True
    finally:
        pool.shutdown(cancel_futures=True)
    if has_failed:
        sys.exit(2)


def _configure_worker() -> None:
    """Configure a worker, which does not inherit its parent's state under `forkserver` or `spawn`."""
    configure_process()
    signal.signal(signal.SIGINT, lambda *_: sys.exit(130))


def _print_result(text: str | None) -> None:
    if text:
        click.echo(text)
