import contextlib
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.corpora import utterances, write_shards, write_voices

SPY = """
import atexit, sys
atexit.register(lambda: print("loaded:", *sorted({name.split(".")[0] for name in sys.modules})))
"""


def modules_loaded(code, *arguments):
    result = subprocess.run([sys.executable, "-c", SPY + code, *map(str, arguments)], capture_output=True, check=True)
    return set(result.stdout.decode().rpartition("loaded:")[2].split())


def test_importing_the_package_and_asking_for_help_load_nothing_heavy():
    loaded = modules_loaded("import kmassets, kmassets.cli; kmassets.cli.main()", "--help")
    assert "click" in loaded
    assert not loaded & {"numpy", "numba", "torch", "dagster", "sklearn", "rich", "pydantic"}


def test_labelling_audio_loads_neither_dagster_nor_torch(kmassets):
    kmassets("fit", write_voices("audio"), "-k", 3, "-o", "km.bin")
    arguments = "label", "audio", "--model", "km.bin", "-o", "l", "--device", "cpu"
    loaded = modules_loaded("import kmassets.cli; kmassets.cli.main()", *arguments)
    assert "numba" in loaded
    assert not loaded & {"torch", "dagster", "sklearn"}


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar_with_the_time_left(tmp_path):
    import pty

    write_shards(tmp_path / "f", utterances(300))
    code = "import kmassets.cli, kmassets.cli.terminal as t; t._QUIET_SECONDS = 0; kmassets.cli.main()"
    arguments = ["fit", "f", "-k", "40", "--effort", "thorough", "--restarts", "5", "-o", "km.npy"]
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, stderr=theirs, env=environment
    ) as fit:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):  # noqa: PTH123
            while chunk := terminal.read(4096):
                shown += chunk
    assert fit.returncode == 0
    assert re.search(rb"Fitting .* of [\d,]+ frames .*\d:\d\d:\d\d", shown)
    assert np.load(tmp_path / "km.npy").shape == (40, 6)
