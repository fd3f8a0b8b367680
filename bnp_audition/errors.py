"""The exception for errors that the user can correct."""


class InputError(ValueError):
    """An invalid argument, file or recording. The message is one line that gives the cause and the remedy."""
