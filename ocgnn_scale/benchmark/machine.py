"""What a figure was measured on."""

import platform
import re
from pathlib import Path
from typing import Any

from ocgnn_scale.system import memory


def describe_host() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return {
        "processor": named[1] if named else platform.machine(),
        "cores": memory.cores(),
        "memory_gib": round(memory.capacity() / 2**30, 1),
        "system": f"{platform.system()} {platform.machine()}",
    }
