"""Worker processes that outlive a graph, and whose death costs only the node in hand."""

import multiprocessing
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self

import psutil


class Workers(Executor):
    """A pool for niworkflows' MultiProc plugin.

    When one process of a ProcessPoolExecutor is killed, the work of all is lost and the plugin waits
    for ever. So each worker here is an executor of its own, and is replaced when it breaks.
    """

    def __init__(self, may_fork: bool) -> None:
        # A fork spares each worker seconds of imports, but is unsafe once a library has started threads.
        forks = may_fork and sys.platform == "linux" and psutil.Process().num_threads() == 1
        self._context = multiprocessing.get_context("fork" if forks else "spawn")
        self._idle: queue.SimpleQueue[ProcessPoolExecutor] = queue.SimpleQueue()
        self._started: list[ProcessPoolExecutor] = []
        self._other_children = set(multiprocessing.active_children())

    def submit(self, run_node: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        """Run a node at once. The plugin never submits more at a time than it has workers."""
        worker = self._start() if self._idle.empty() else self._idle.get()
        try:
            running = worker.submit(run_node, *args, **kwargs)
        except BrokenProcessPool:  # it was killed while idle
            return self.submit(run_node, *args, **kwargs)
        outcome: Future = Future()

        def finish(done: Future) -> None:
            if error := done.exception():
                outcome.set_result({"result": None, "traceback": [repr(error)], "taskid": args[-1]})
            else:
                self._idle.put(worker)
                outcome.set_result(done.result())

        running.add_done_callback(finish)
        return outcome

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in set(multiprocessing.active_children()) - self._other_children:
            process.kill()
        for worker in self._started:
            worker.shutdown()

    def _start(self) -> ProcessPoolExecutor:
        worker = ProcessPoolExecutor(1, self._context, _follow_parent)
        self._started.append(worker)
        return worker


def _follow_parent() -> None:
    """Leave Ctrl-C to the main process, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
