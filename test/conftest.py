import sys
from typing import NamedTuple

import pytest

from bnp_audition.utils.blas_threads import limit_blas_threads

limit_blas_threads()


class CommandResult(NamedTuple):
    """The exit status, standard output and standard error of a command."""

    exit_status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Return a function that runs `bnp-audition` with its arguments in this process, and returns a `CommandResult`."""
    from bnp_audition.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bnp-audition", *map(str, arguments)])
        exit_status = 0
        try:
            main()
        except SystemExit as system_exit:
            exit_status = system_exit.code
        return CommandResult(exit_status, *capsys.readouterr())

    return run


@pytest.fixture
def run_rejected_command(run_command):
    """Return a function that asserts that a command exits with status 2 and a one-line error, and returns that line."""

    def run(*arguments):
        result = run_command(*arguments)
        assert (result.exit_status, result.stdout, result.stderr.count("\n")) == (2, "", 1), result
        return result.stderr

    return run
