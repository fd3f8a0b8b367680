"""Importing optional dependencies."""

from __future__ import annotations

import importlib
from typing import Any

from bnp_audition.errors import InputError


def import_optional(module_name: str) -> Any:
    """Return the module `module_name`, or raise an `InputError` that gives the command to install it."""
    try:
        return importlib.import_module(module_name)
    except (ImportError, OSError) as error:  # sounddevice raises OSError without PortAudio
        package = module_name.partition(".")[0]
        command = f"pip install {package}" if isinstance(error, ImportError) else "sudo apt install libportaudio2"
        raise InputError(
            f"This feature requires {package}, which cannot be imported ({error}); run `{command}`."
        ) from error
