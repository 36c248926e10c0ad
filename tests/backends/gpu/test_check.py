import subprocess
import sys

import pytest

from kmassets.backends.gpu import handout, search
from kmassets.backends.gpu.check.__main__ import main

ON_A_BARE_HOST = """
import runpy, sys
sys.modules.update(dict.fromkeys(["numba", "llvmlite", "filelock", "psutil", "scipy", "sklearn", "pydantic", "click"]))
runpy.run_module("kmassets.backends.gpu.check", run_name="__main__")
"""


def test_the_small_mode_passes_without_our_other_dependencies():
    output = subprocess.check_output([sys.executable, "-c", ON_A_BARE_HOST, "--device", "cpu"], text=True)
    assert "x plain torch (target 3x)" in output
    assert "x plain Lloyd" in output
    assert output.endswith("Every check passed.\n")


def test_a_wrong_label_fails_it(monkeypatch, capsys):
    monkeypatch.setattr("kmassets.backends.gpu.check.__main__.find_spec", lambda _name: None)
    monkeypatch.setattr("kmassets.backends.gpu.check.race.Race.fitting", lambda _self: None)
    monkeypatch.setattr("kmassets.backends.gpu.choice.prove", lambda *_: None)
    monkeypatch.setattr(search.Search, "_narrow", lambda _self, _rows, candidates: candidates.int().argmax(dim=1))
    assert main(["--device", "cpu"]) == 1
    output = capsys.readouterr().out
    assert "WRONG  torch labels, near-ties in float32" in output
    assert "Triton is not installed" in output


def test_without_a_gpu_it_says_so(monkeypatch, capsys):
    monkeypatch.setattr(handout, "visible_gpus", dict)
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "no GPU is visible" in capsys.readouterr().err
