"""The real OpenCV releases, each installed on first use into an environment of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from uv import find_uv_bin

from rewriter.backend import Backend

CACHE = Path(os.environ.get("REWRITER_TEST_CACHE", Path.home() / ".cache" / "rewriter-tests"))
WHEELS = {  # release: (the wheel's version, a Python that it exists for)
    "4.1.0": ("4.1.0.25", "3.7"),
    "4.1.1": ("4.1.1.26", "3.7"),
    "4.2.0": ("4.2.0.34", "3.8"),
    "4.5.1": ("4.5.1.48", "3.9"),
    "4.5.2": ("4.5.2.54", "3.9"),
    "4.5.3": ("4.5.3.56", "3.9"),
    "4.5.4": ("4.5.4.60", "3.9"),
    "4.5.5": ("4.5.5.64", "3.9"),
    "4.6.0": ("4.6.0.66", "3.9"),
    "4.7.0": ("4.7.0.72", "3.9"),
    "4.8.1": ("4.8.1.78", "3.9"),
    "4.10.0": ("4.10.0.84", "3.11"),
    "4.14.0": ("4.14.0.94", "3.11"),
    "5.1.0": ("5.1.0.95", "3.11"),
}
TIMEOUT = 60


class Unavailable(Exception):
    """The release cannot be installed on this machine."""


def releases_of(target):
    return [release for release in WHEELS if f"opencv-{release}.".startswith(f"{target}.")]


def _run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=CACHE)
    if result.returncode:
        raise Unavailable(f"{' '.join(map(str, command))}: {result.stderr.strip()}")
    return result.stdout.strip()


def _base_python(version):
    """One that is installed, by pyenv or otherwise, or else one that uv downloads."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    if found := next(pyenv.glob(f"versions/{version}.*/bin/python"), None):
        return found
    try:
        return _run(find_uv_bin(), "python", "find", "--system", version)
    except Unavailable:
        _run(find_uv_bin(), "python", "install", "--no-bin", version)
        return _run(find_uv_bin(), "python", "find", "--system", version)


def python_with(release):
    wheel, version = WHEELS[release]
    folder = CACHE / f"opencv-{wheel}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{wheel}.lock"):
        if not (folder / "ready").exists():
            _run(_base_python(version), "-m", "venv", "--clear", folder)
            numpy = "numpy" if version == "3.11" else "numpy<2"
            _run(
                python,
                "-m",
                "pip",
                "install",
                "--only-binary=:all:",
                f"opencv-python-headless=={wheel}",
                numpy,
            )
            (folder / "ready").touch()
    return python


class Releases:
    """Starts each release when it is first asked for, and keeps it running."""

    def __init__(self, stack):
        self._stack, self._running = stack, {}

    def python(self, release):
        try:
            return python_with(release)
        except Unavailable as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"OpenCV {release} cannot be installed here: {error}")

    def __getitem__(self, release):
        if release not in self._running:
            self._running[release] = self._stack.enter_context(Backend("opencv", self.python(release), TIMEOUT))
            assert self._running[release].version == release
        return self._running[release]
