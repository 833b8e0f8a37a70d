"""CRC-32, at the speed of memory."""

__all__ = ["crc32"]

try:
    from isal.isal_zlib import crc32
except ImportError:  # `make gpu-check` runs without an install; zlib gives the same values more slowly
    from zlib import crc32  # type: ignore[assignment]
