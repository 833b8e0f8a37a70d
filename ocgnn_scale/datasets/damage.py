"""One clear error for a file that a parser gives up on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ocgnn_scale.errors import InputError
from ocgnn_scale.system.scratch import DISK_FULL


class DamagedError(InputError):
    """The bytes of a file are not what its format allows."""


@contextmanager
def reading(path: Path | str, remedy: str = "save or download it again") -> Iterator[None]:
    """Turn whatever a parser raises into an `InputError`. On bad bytes they raise nearly every type."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path}: is missing; {remedy}") from None
    except PermissionError:
        raise InputError(f"{path}: may not be read; check its permissions") from None
    except MemoryError:
        raise InputError(f"{path}: is damaged, or needs more memory than is free; {remedy}") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL:
            raise  # a full disk is no fault of the file
        cause = "".join(filter(str.isprintable, str(error).partition("\n")[0]))[:160] or type(error).__name__
        raise DamagedError(f"{path}: is cut off, damaged or of another format ({cause}); {remedy}") from error
