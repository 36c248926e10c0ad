import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from filelock import FileLock

OLD_PINS = (
    "numpy==1.23.5",
    "scikit-learn==1.1.3",
    "joblib==1.1.1",
    "faiss-cpu==1.7.3",
    "scipy==1.10.1",
    "torch==2.13.0",
)


@pytest.fixture(scope="session")
def old_python():
    """The Python of an environment as old as so-vits-svc's and RVC's. It is built once and kept."""
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if sys.version_info[:2] != (3, 11):
        give_up("the old consumers' libraries have no builds for Python after 3.11")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kmassets"
    key = hashlib.sha256(repr((OLD_PINS, sys.base_prefix, sys.version)).encode()).hexdigest()[:12]
    folder = cache / f"old-consumers-{key}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            venv.create(folder, clear=True, with_pip=True, symlinks=os.name != "nt")
            # A constraints file for our own environment would forbid these versions.
            environment = {name: value for name, value in os.environ.items() if name != "PIP_CONSTRAINT"}
            command = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", *OLD_PINS]
            result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            if result.returncode:
                give_up(f"pip could not install the old consumers' libraries: {result.stderr[-1000:]}")
            (folder / "complete").touch()
    return python
