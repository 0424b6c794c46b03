"""Runs one whole process, and tells what it cost."""

import os
import resource
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

MAX_SECONDS = 300  # Of processor time. A peer that is stopped counts as having taken that long.
MAX_BYTES = 16 << 30


@dataclass(frozen=True)
class Cost:
    seconds: float  # Processor time, which other work on the machine disturbs least.
    megabytes: float
    status: int


# A child's peak memory starts at its parent's, so a small process stands between the two.
_MEASURE = """
import os, sys
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status))
"""


def capped() -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))


def measure(command: Sequence[str | os.PathLike[str]]) -> Cost:
    arguments = [sys.executable, "-S", "-c", _MEASURE, *command]
    output = subprocess.run(arguments, capture_output=True, check=True, preexec_fn=capped).stdout
    seconds, megabytes, status = output.split()
    return Cost(float(seconds), float(megabytes), int(status))
