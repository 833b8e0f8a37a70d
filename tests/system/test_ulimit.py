import subprocess
import sys

import pytest

PROGRAM = """
import resource
import numpy as np
from ocgnn_scale.system import memory

resource.setrlimit(resource.RLIMIT_DATA, (3 << 30,) * 2)
others = np.empty(2 << 30, np.uint8)
work = [memory.allocate(256 << 20, np.uint8) for _ in range(3)]  # these are within the budget
np.empty(512 << 20, np.uint8)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA counts private mappings only on Linux")
def test_work_arrays_leave_room_for_temporaries_under_a_ulimit():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
