"""tests/gpu_check.py, with stand-ins for the hardware."""

import os
import shutil
import subprocess

from support.gpus import STAND_IN
from support.harness import ROOT

NVIDIA_SMI = """#!/bin/sh
case $3 in
  *=uuid) echo GPU-a ;;
  *=memory.used)
    cd "$LD_LIBRARY_PATH"
    for context in contexts/*; do
      grep -qs ":$(stat -c %i "$context" 2>/dev/null) " /proc/locks && cat "$context"
    done 2>/dev/null | cat - leak 2>/dev/null | awk '{ sum += $4 } END { print sum / 1048576 }'
    [ -z "$LEAK" ] || cat contexts/* >>leak 2>/dev/null || true
    ;;
  *) echo stand-in ;;
esac
"""


def test_the_check_for_hardware(driver):
    def check(code, **env):
        command = [ROOT / "tests/gpu_check.py"]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == code, done
        return done.stdout + done.stderr

    assert "no NVIDIA GPU" in check(77, PATH=str(driver.dir))
    shutil.copy(STAND_IN, driver.dir / "libcuda.so.1")
    (driver.dir / "nvidia-smi").write_text(NVIDIA_SMI)
    (driver.dir / "nvidia-smi").chmod(0o755)
    path = f"{driver.dir}:{os.environ['PATH']}"
    assert check(0, PATH=path).count("0, 512, then 0 MiB") == 3
    assert "the memory was not back" in check(1, PATH=path, LEAK="1")
