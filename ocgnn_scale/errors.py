"""Errors that a user can act on. The command prints them as one line, with no traceback."""


class InputError(ValueError):
    """A file, an array or a setting cannot be used. It says what was found, where, and what to do."""


class TrainingError(RuntimeError):
    """Training diverged or collapsed."""


class RankError(RuntimeError):
    """Another process of a torchrun job has stopped, or never started."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work. If that was training, a checkpoint was saved first."""

    def __init__(self, message: str, signum: int) -> None:
        super().__init__(message)
        self.signum = signum
