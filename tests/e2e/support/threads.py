"""Stops one thread of a process, as a stuck device would, while the others run on."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PTRACE_DETACH = 17
PTRACE_SEIZE = 0x4206
PTRACE_INTERRUPT = 0x4207

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = [ctypes.c_long] * 4


def _ptrace(request: int, thread: int) -> None:
    if _libc.ptrace(request, thread, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def step_thread_stopped(pid: int) -> Iterator[None]:
    """A worker steps on its main thread. The worker must be a child of this process."""
    _ptrace(PTRACE_SEIZE, pid)
    _ptrace(PTRACE_INTERRUPT, pid)
    # This takes the notice of the stop, which subprocess would mistake for an exit.
    assert os.WIFSTOPPED(os.waitpid(pid, 0)[1])
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            _ptrace(PTRACE_DETACH, pid)
