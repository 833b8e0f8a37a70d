"""How the C library treats the memory that a process frees."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the numbers of glibc's mallopt(3)


def keep_freed_memory() -> None:
    """Let the temporaries of one chunk be reused for the next. glibc would return them, and fault them in.

    It holds for the whole process, so the command asks for it, and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_MMAP_THRESHOLD, 32 << 20)
        set_option(_TRIM_THRESHOLD, 128 << 20)
