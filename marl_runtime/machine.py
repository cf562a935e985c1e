"""How much of the machine this process may use. Under Slurm or in a container, that is less than it has."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# A cgroup's limit, its usage, and the prefix of its counters in memory.stat: in version 2, then in version 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
_PROCESS_LIMITS = (("RLIMIT_AS", "vms", "ulimit -v"), ("RLIMIT_DATA", "data", "ulimit -d"))


class FreeMemory(NamedTuple):
    size: int
    """In bytes."""
    where: str
    """Names the limit that leaves no more, as in "under ulimit -v"."""

    def __str__(self) -> str:
        return f"{in_units(self.size)} of memory is free {self.where}"


def free_memory() -> FreeMemory:
    """What this process can still allocate, under the tightest of its limits."""
    host = FreeMemory(psutil.virtual_memory().available, "on this machine")
    size, where = min([host, *_free_in_cgroups(), *_free_under_ulimits()])
    return FreeMemory(max(size, 0), where)


def in_units(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"


def usable_cores() -> int:
    """The cores that this process may use, under its affinity and its cgroups' quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # No quota reads "max" in version 2, and -1 in version 1.
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    cores = min(cores, max(1, quota // period))
    return cores


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of all above it: Slurm limits the job, not its tasks."""
    try:
        memberships = _MEMBERSHIPS.read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, path = _CGROUPS / controller if controllers else _CGROUPS, PurePosixPath(name.lstrip("/"))
            # A container sees its own cgroup at the root, and the folders below are missing.
            yield from (root / each for each in (path, *path.parents))


def _free_in_cgroups() -> Iterator[FreeMemory]:
    for folder in _cgroups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                limit = int((folder / limit_file).read_text())
                used = _held(folder / usage_file, prefix)
                yield FreeMemory(limit - used, f"under this job's or container's limit of {in_units(limit)}")


def _held(usage_file: Path, prefix: str) -> int:
    """A cgroup's usage without its cached files, which the kernel drops when memory is wanted."""
    used = 0
    with suppress(OSError):  # Some sandboxes show only the limit.
        used = int(usage_file.read_text())
        counters = dict(map(str.split, usage_file.with_name("memory.stat").read_text().splitlines()))
        used -= sum(int(counters.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return used


def _free_under_ulimits() -> Iterator[FreeMemory]:
    for name, field, command in _PROCESS_LIMITS:
        if hasattr(psutil, name):
            process = psutil.Process()
            limit, _ = process.rlimit(getattr(psutil, name))
            if limit != psutil.RLIM_INFINITY:
                used = getattr(process.memory_info(), field)
                yield FreeMemory(limit - used, f"under this process's limit of {in_units(limit)} ({command})")
