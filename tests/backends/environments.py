"""Real backends and compilers, each installed on first use into an environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from uv import find_uv_bin

CACHE = Path(os.environ.get("REWRITER_TEST_CACHE", Path.home() / ".cache" / "rewriter-tests"))
EVERYDAY_BACKEND = "opencv-4.5.5.64"

wants_every_backend = False  # Set by the option --every-backend.


def is_wanted(name):
    return wants_every_backend or name == EVERYDAY_BACKEND


class Unavailable(Exception):
    """The environment cannot be set up on this machine."""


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


def install_from_conda_forge(folder, package):
    if not (micromamba := shutil.which("micromamba")):
        raise Unavailable(f"{package} needs micromamba")
    _run(micromamba, "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge", package)


def python_with(name, version, *requirements, bare=(), finish=lambda folder: None):
    """A Python of that version with those wheels, and the `bare` ones without what they ask for.

    Where it cannot be had, the test is skipped, except in CI.
    """
    if not is_wanted(name):
        pytest.skip("it needs --every-backend")
    folder = CACHE / name
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    CACHE.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(CACHE / f"{name}.lock"):
            if not (folder / "ready").exists():
                _run(_base_python(version), "-m", "venv", "--clear", folder)
                install = python, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"
                _run(*install, *requirements)
                if bare:
                    _run(*install, "--no-deps", *bare)
                finish(folder)
                (folder / "ready").touch()
    except Unavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} cannot be installed here: {error}")
    return python
