"""How many threads inference should use. Each one too many makes all the others wait for it."""

import os
import sys
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
"""Where versions 2 and 1 of cgroups state a container's CPU time and its period."""


def usable_cores(cgroup: Path = CGROUP) -> int:
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if sys.platform == "linux":
        limits.append(len(os.sched_getaffinity(0)))
    for names in QUOTA_FILES:
        if (cgroup / names[0]).exists():
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if quota.isdigit():
                limits.append(int(quota) // int(period))
    return max(1, min(limits))
