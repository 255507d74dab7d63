"""Strikes a process at an exact point of its work. Python loads this from PYTHONPATH at start-up.

It watches file operations through an audit hook, so the program under test runs unchanged, in the
driver and in every worker. `tests/jobs/harness.py` writes the plan and reads the journal.
"""

import contextlib
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import time

PLAN = {}


def _fill_disk(path):
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))


def _strike(action, argument):
    if action == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    elif action == "signal":  # To the whole group, as a terminal and a batch system do.
        os.killpg(0, signal.Signals[argument])
        time.sleep(0.5)  # Let the main thread handle it before this one goes on.
    elif action == "kill driver":
        os.kill(os.getpgid(0), signal.SIGKILL)
        time.sleep(600)  # A worker must go with its driver, even in the middle of a task.
    elif action == "kill worker":
        import multiprocessing

        import psutil

        # The oldest, since one that has just taken a dead worker's place may hold nothing yet.
        min(multiprocessing.active_children(), key=lambda each: psutil.Process(each.pid).create_time()).kill()
    elif action == "scancel":
        subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]], check=True)
        time.sleep(600)
    elif action == "fill disk":
        PLAN["ballast"] = argument
    elif action == "limit files":
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (argument, argument))


def _record(event, path):
    """Add an event to the journal, and return the faults that are due at it."""
    with open(PLAN["journal"], "a+") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        journal.seek(0)
        line = f"{event} {path}"
        lines = [each.split(" ", 1)[1] for each in journal.read().splitlines()] + [line]
        due = [
            fault
            for fault in PLAN["faults"]
            if re.search(fault["at"], line)
            and sum(bool(re.search(fault["at"], each)) for each in lines) == fault["count"]
        ]
        journal.writelines(f"{os.getpid()} {each}\n" for each in [line, *["struck ."] * len(due)])
    return due


def _watch(event, arguments):
    if event == "os.rename":
        event, path = "write", str(arguments[1])
    elif event == "open" and arguments[1] == "r":
        event, path = "read", str(arguments[0])
    else:
        # Replacing a file frees room, which someone else takes before the next is written.
        if event == "open" and "ballast" in PLAN and str(arguments[0]).endswith(".tmp"):
            _fill_disk(PLAN["ballast"])
        return
    if ".zarr/" in path and not path.endswith("/claim"):
        with contextlib.suppress(OSError):  # A limit on file sizes holds for the journal too.
            for fault in _record(event, path):
                _strike(fault["action"], fault["argument"])


def install(plan):
    PLAN.update(plan)
    sys.addaudithook(_watch)


if "DISTFRAG_TEST_FAULTS" in os.environ:
    install(json.loads(os.environ["DISTFRAG_TEST_FAULTS"]))
