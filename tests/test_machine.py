"""Limits on memory and cores, read from imitations of Linux's files and from real limits on a process."""

import os
import resource

import psutil
import pytest
import torch
from gymnasium import spaces

from marl_runtime import machine, make_vec_env
from marl_runtime.buffers.storage import require_memory
from marl_runtime.errors import UsageError
from tests.envs.toys import clock

MIB = 2**20
SLURM_V2 = {
    "cgroup": "0::/slurm/job_7/step_0\n",
    "fs/slurm/memory.max": 900 * MIB,
    "fs/slurm/job_7/memory.max": 100 * MIB,
    "fs/slurm/job_7/memory.current": 90 * MIB,
    "fs/slurm/job_7/memory.stat": f"anon {40 * MIB}\nactive_file {20 * MIB}\ninactive_file {30 * MIB}",
    "fs/slurm/job_7/cpu.max": "350000 100000",
    "fs/slurm/job_7/step_0/memory.max": "max",
    "fs/slurm/job_7/step_0/cpu.max": "max 100000",
}
DOCKER_V1 = {
    "cgroup": "5:pids:/\n4:memory:/docker/a:b\n3:cpu,cpuacct:/docker/a:b\n0::/\n",
    "fs/memory/memory.limit_in_bytes": 100 * MIB,
    "fs/memory/memory.usage_in_bytes": 90 * MIB,
    "fs/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {50 * MIB}",
    "fs/cpu/cpu.cfs_quota_us": 300000,
    "fs/cpu/cpu.cfs_period_us": 100000,
}
UNLIMITED_V1 = DOCKER_V1 | {"fs/memory/memory.limit_in_bytes": 2**63 - 4096, "fs/cpu/cpu.cfs_quota_us": -1}


@pytest.fixture
def confine(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path / "fs")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    return write


@pytest.mark.parametrize("files", [SLURM_V2, DOCKER_V1])
def test_the_tightest_cgroup_holds_and_its_cached_files_count_as_free(confine, files):
    confine(files)
    assert (machine.free_memory().size, machine.usable_cores()) == (60 * MIB, 3)


@pytest.mark.parametrize("files", [{}, UNLIMITED_V1])
def test_with_no_limit_the_whole_machine_is_there(confine, files):
    confine(files)
    assert (machine.free_memory().where, machine.usable_cores()) == ("on this machine", 64)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: require_memory(61 * MIB, torch.device("cpu"), "A buffer", "Lower it."),
        lambda: make_vec_env(clock(observation_space=spaces.Discrete(2), observe=lambda *_: 0), 16_000),
        lambda: make_vec_env("mpe/simple_spread", 200_000),
    ],
    ids=["buffers", "plain envs", "compiled envs"],
)
def test_every_guard_refuses_what_the_cgroup_would_kill(confine, allocate):
    confine(SLURM_V2 | {"fs/slurm/job_7/memory.current": 149 * MIB})
    with pytest.raises(UsageError, match=r"1 MiB of memory is free under this job's .* limit of 100 MiB"):
        allocate()


@pytest.mark.parametrize(
    ("kind", "field", "name"), [(resource.RLIMIT_AS, "vms", "-v"), (resource.RLIMIT_DATA, "data", "-d")]
)
def test_a_limit_on_the_process_counts_what_it_already_holds(kind, field, name):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), field) + 200 * MIB, before[1]))
    try:
        require_memory(100 * MIB, torch.device("cpu"), "A buffer", "Lower it.")
        with pytest.raises(UsageError, match=f"A buffer needs 300 MiB.*ulimit {name}"):
            require_memory(300 * MIB, torch.device("cpu"), "A buffer", "Lower it.")
    finally:
        resource.setrlimit(kind, before)
