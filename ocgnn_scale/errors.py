"""Errors that a user can act on. The command prints them as one line, with no traceback."""


class InputError(ValueError):
    """A file, an array or a setting cannot be used. The message says what was found, where, and what to do."""


class TrainingError(RuntimeError):
    """Training diverged or collapsed."""
