"""The memory and the cores that this process may use, within the limits of its container.

Linux keeps those limits in control groups (cgroups), and a limit on any enclosing cgroup holds too. psutil, joblib
and Dask read the topmost cgroup at most, so they miss the limits of a systemd unit or a Slurm job.
"""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
_MEMORY_FILES = (
    "memory.max",  # version 2: above it, the process is killed
    "memory.high",  # version 2: above it, the process is slowed to a crawl
    "memory.limit_in_bytes",  # version 1
)


def memory() -> int:
    """The bytes of memory that the machine has, or the container's limit if that is less."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for cgroup in _cgroups("memory"):
        for name in _MEMORY_FILES:
            limits += _numbers(cgroup / name)
    return min(limits)


def cores() -> int:
    """How many cores this process may run on, or its CPU quota, rounded up, if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_cpu_quotas()])


def return_freed_memory() -> None:
    """Hand freed memory back to the system. glibc would keep what a compiler's threads have used, scattered."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        if hasattr(libc, "malloc_trim"):  # musl lacks it
            libc.malloc_trim(0)


@cache  # each batch of predictions asks
def _cpu_quotas() -> tuple[int, ...]:
    """The quota of each cgroup that has one, in whole cores."""
    quotas = []
    for cgroup in _cgroups("cpu"):
        version_2 = _numbers(cgroup / "cpu.max")
        version_1 = _numbers(cgroup / "cpu.cfs_quota_us") + _numbers(cgroup / "cpu.cfs_period_us")
        match version_2 or version_1:
            case [quota, period]:
                quotas.append(math.ceil(quota / period))
    return tuple(quotas)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those that enclose it."""
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, path = line.split(":", 2)
        is_version_2 = not controllers
        if not is_version_2 and controller not in controllers.split(","):
            continue
        folder = _MOUNT if is_version_2 else _MOUNT / controller
        yield folder
        for name in _path_below(folder, PurePosixPath(path).parts[1:]):
            folder /= name
            yield folder


def _path_below(mount: Path, names: tuple[str, ...]) -> tuple[str, ...]:
    """The part of a cgroup's path that lies below the mount. A container has its own cgroup mounted as the top."""
    while names and not os.path.isdir(mount.joinpath(*names)):
        names = names[1:]
    return names


def _numbers(path: Path) -> list[int]:
    """The positive numbers in a file. "No limit" is written as `max` or -1, and gives none."""
    return [int(word) for word in _text(path).split() if word.isdigit() and int(word) > 0]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # another system, or a cgroup without this file
        return ""
