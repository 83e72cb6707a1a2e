import subprocess
import sys
import threading

import pytest

from bidsqc.core import resources


@pytest.mark.parametrize(
    ("membership", "files", "cpus", "gigabytes"),
    [
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/memory.max": str(2**29)}, 3, 0.5),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 8, None),
        ("0::/", {"cpu.max": "50000 100000"}, 1, None),
        (
            "2:cpu,cpuacct:/docker/a\n1:memory:/docker/a",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "200000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": str(2**30),
            },
            2,
            1,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8, None),
    ],
)
def test_limits_follow_the_affinity_and_the_cgroup(tmp_path, monkeypatch, membership, files, cpus, gigabytes):
    for name, text in {**files, "own": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert resources.available_cpus() == cpus
    assert resources.available_memory_gb() == (gigabytes or resources.psutil.virtual_memory().total / 2**30)


def test_tasks_overlap_when_a_scan_has_two_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    both = threading.Barrier(2, timeout=30)
    assert resources.side_by_side(lambda: (both.wait(), "a")[1], lambda: (both.wait(), "b")[1]) == ["a", "b"]


def test_a_task_in_the_background_starts_at_once_only_with_two_threads(monkeypatch):
    started = threading.Event()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    result = resources.in_background(lambda: (started.set(), threading.get_ident())[1])
    assert not started.is_set()
    assert result() == threading.get_ident()

    started.clear()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    result = resources.in_background(lambda: (started.set(), 1 / 0))
    assert started.wait(30)
    with pytest.raises(ZeroDivisionError):
        result()


def test_one_thread_starts_no_other(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert resources.side_by_side(threading.get_ident, threading.get_ident) == [threading.get_ident()] * 2


def test_the_commands_load_no_numerical_library_before_they_cap_its_threads():
    script = (
        "import sys, bidsqc.cli.main, bidsqc.cli.settings\nprint(*sys.modules.keys() & {'numpy', 'torch'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
