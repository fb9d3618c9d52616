"""A container's limits, from made-up control groups."""

import os
from types import SimpleNamespace

import psutil
import pytest

from broadloom.host import resources
from broadloom.options import Options
from broadloom.training.memory import memory_for

NO_LIMIT = "9223372036854771712"
GROUPS = {
    "no groups": ("", {}, 8000, 64),
    "version 2, unlimited": ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, 8000, 64),
    "version 2, container": ("0::/", {"memory.max": "500", "cpu.max": "150000 100000"}, 500, 2),
    "version 2, limited by an outer group": (
        "0::/a.slice/job:1",
        {
            "a.slice/memory.high": "600",
            "a.slice/cpu.max": "300000 100000",
            "a.slice/job:1/memory.max": "900",
            "a.slice/job:1/cpu.max": "max 100000",
            "other.slice/memory.max": "1",
        },
        600,
        3,
    ),
    "version 1, nested": (
        "4:memory:/slurm/job\n2:cpu,cpuacct:/job\n0::/",
        {
            "memory/memory.limit_in_bytes": NO_LIMIT,
            "memory/slurm/job/memory.limit_in_bytes": "700",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
            "cpu/job/cpu.cfs_quota_us": "20000",
            "cpu/job/cpu.cfs_period_us": "100000",
        },
        700,
        1,
    ),
    "version 1, a group within a container": (
        "4:memory:/docker/abc/inner\n2:cpu:/docker/abc",
        {
            "memory/memory.limit_in_bytes": "900",
            "memory/inner/memory.limit_in_bytes": "400",
            "cpu/cpu.cfs_quota_us": "400000",
            "cpu/cpu.cfs_period_us": "100000",
        },
        400,
        4,
    ),
    "limits above the machine's": ("0::/", {"memory.max": "9000", "cpu.max": "9000000 100000"}, 8000, 64),
}


@pytest.mark.parametrize(("memberships", "files", "memory", "cores"), GROUPS.values(), ids=GROUPS)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, memberships, files, memory, cores):
    for name, text in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and f"{text}\n")
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(resources, "_MOUNT", tmp_path)
    monkeypatch.setattr(resources, "_cpu_quotas", resources._cpu_quotas.__wrapped__)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8000))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert memory_for(Options()) == memory // 2
    assert resources.cores() == cores
