"""The CPUs and memory that this process may really use, and how it uses them."""

import contextlib
import ctypes
import functools
import importlib
import math
import os
import platform
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import TypeVar

import psutil
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # glibc's, from malloc.h
KEPT_BYTES = 2**30
MOST_USEFUL_THREADS = 4  # for one scan


def available_cpus() -> int:
    """The CPU affinity, or the cgroup's quota if that is less."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroup_folders("cpu"):
        quota = _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            limits.append(math.floor(quota[0] / quota[1]))
    return max(1, min(limits))


def available_memory_gb() -> float:
    """The machine's memory, or the cgroup's limit if that is less."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        limits += _numbers(folder, "memory.max", "memory.limit_in_bytes")
    return min(limits) / 2**30


def cap_threads(threads: int) -> None:
    """Cap torch, BLAS and ITK here and in child processes. They read this when they are imported."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))


def import_without(name: str, optional: str) -> None:
    """Import a library as if one that it can do without were not installed."""
    if optional not in sys.modules:
        sys.modules[optional] = None  # type: ignore[assignment]
        try:
            importlib.import_module(name)
        finally:
            del sys.modules[optional]


def reuse_freed_memory() -> None:
    """Have glibc keep the memory of freed arrays, since new pages cost an eighth of a scan's time.

    Called between scans, it also hands back what an unusually large one has left.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for largest_kept in (2**25, 2**27):  # older versions refuse the second
        libc.mallopt(M_MMAP_THRESHOLD, largest_kept)
    libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
    libc.mallopt(M_ARENA_MAX, 1)  # so that threads share what is kept
    if psutil.Process().memory_info().rss > KEPT_BYTES:
        libc.malloc_trim(0)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's threads slow small products down, and change their rounding. It also serves as a decorator.

    The limit is the whole process's, and only one thread can set it: the one that starts the others must.
    """
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def side_by_side(*tasks: Callable[[], Result]) -> list[Result]:
    """The results of independent tasks, in their order, computed on the threads that one scan may use.

    It pays for tasks that spend their time in NumPy, SciPy or zlib. Put the longest first.
    """
    threads = min(len(tasks), _threads_of_a_scan())
    if threads <= 1:
        return [task() for task in tasks]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda task: task(), tasks))


def in_background(task: Callable[[], Result]) -> Callable[[], Result]:
    """A function that gives the task's result. If a scan may use a second thread, the task starts now."""
    if _threads_of_a_scan() <= 1:
        return functools.cache(task)
    pool = ThreadPoolExecutor(1)
    future = pool.submit(task)
    pool.shutdown(wait=False)
    return future.result


def _threads_of_a_scan() -> int:
    allowed = os.environ.get(THREAD_VARIABLES[0], "")
    return int(allowed) if allowed.isdecimal() else available_cpus()


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, since a limit may be set on any of them."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            group = PurePosixPath(name.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / each for each in (group, *group.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The limits in these files. "max" and -1, which mean no limit, are left out."""
    paths = [folder / name for name in names if os.access(folder / name, os.R_OK)]
    return [int(word) for path in paths for word in path.read_text().split() if word.isdigit()]
