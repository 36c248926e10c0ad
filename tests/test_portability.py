"""Two of Windows' rules, imposed here."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.toy_project import write_tones
from tests.corpora import write_voices
from tests.project.site import Site


@pytest.fixture
def files_in_use_stay(monkeypatch):
    def guarded(call):
        def refuse_or_call(*paths, **options):
            mapped = Path("/proc/self/maps").read_text()
            opened = {file.path for file in psutil.Process().open_files()}
            for path in map(os.fspath, paths):
                assert path not in opened or "locks" in path, f"{path} is open"
                assert f" {path}\n" not in mapped, f"{path} is mapped"
            return call(*paths, **options)

        return refuse_or_call

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.usefixtures("files_in_use_stay")
def test_no_output_is_replaced_or_deleted_while_it_is_open(tmp_path):
    def run():
        del site.run().project
        gc.collect()  # As when its process ends.

    site = Site(tmp_path / "p", 3, codebook={"margin": 0.9}, speakers={"k": 4})
    run()
    write_tones(site.folder / "valid", "a", [50])
    run()
    assert site.facts("features", "valid_0_2")["reused_frames"] > 0
    write_tones(site.folder / "train", "c", [50])
    run()
    site.set(features={"shards": 3})
    run()
    site.assert_exact("train")


def test_names_beyond_the_code_page_of_the_output_are_escaped(tmp_path):
    command = [sys.executable, "-m", "kmassets", "init", write_voices(tmp_path / "audio"), "--dir", "\u6b4c"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert result.stdout.splitlines()[-1] == rb"Run it with: kmassets run '\u6b4c'"
