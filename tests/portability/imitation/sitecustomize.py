"""With this folder on PYTHONPATH, marl_runtime sees the standard library of the system IMITATED_SYSTEM.

That holds in every process that it starts too. Other libraries still see the real system.
"""

import builtins
import os
import subprocess
import sys

SYSTEM = os.environ["IMITATED_SYSTEM"]
LINUX_ONLY = {"memfd_create", "sched_getaffinity", "epoll", "EpollSelector", "RLIMIT_AS", "RLIMIT_DATA"}
POSIX_ONLY = {"killpg", "setsid", "fork", "poll", "PollSelector", "AF_UNIX", "pthread_sigmask", "O_ASYNC"}
POSIX_ONLY |= {"SIGKILL", "SIGUSR1", "SIGUSR2", "SIGHUP", "SIGIO", "fcntl", "resource"}
MISSING = LINUX_ONLY | POSIX_ONLY if SYSTEM == "win32" else LINUX_ONLY


def popen_on_windows(*arguments, pass_fds=(), start_new_session=False, **options):
    assert not pass_fds, "pass_fds not supported on Windows."
    return subprocess.Popen(*arguments, **options)


REPLACED = {"platform": SYSTEM} | ({"Popen": popen_on_windows} if SYSTEM == "win32" else {})


class Imitation:
    def __init__(self, module):
        vars(self)["_module"] = module

    def __getattr__(self, name):
        if name in MISSING:
            raise AttributeError(f"{SYSTEM} has no {name}")
        return REPLACED.get(name, getattr(self._module, name))

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def imitating_import(name, globals=None, locals=None, fromlist=(), level=0, real=builtins.__import__):
    ours = str((globals or {}).get("__name__")).startswith("marl_runtime")
    if ours and name in MISSING:
        raise ModuleNotFoundError(f"{SYSTEM} has no {name}", name=name)
    module = real(name, globals, locals, fromlist, level)
    imitated = name in ("os", "sys", "signal", "select", "selectors", "socket", "subprocess", "psutil")
    return Imitation(module) if ours and imitated else module


def no_fork():
    sys.exit(f"Forking is not safe on {SYSTEM}.")


builtins.__import__, os.fork = imitating_import, no_fork
