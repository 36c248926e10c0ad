"""Evaluating labels that were made with a codebook for each speaker."""

import json
import shutil

from tests.corpora import read_lines, write_voices


def test_the_units_of_different_speakers_are_not_pooled(kmassets):
    write_voices("audio")
    kmassets("fit", "audio", "-k", 4, "--per-speaker", "-o", "km.npz")
    kmassets("label", "audio", "--model", "km.npz", "-o", "all")
    for labels in ("all", "all/train_0_1.km"):
        assert "a codebook for each speaker" in kmassets("evaluate", labels, fails=True)

    shutil.copytree("audio/bo", "alone/bo")
    kmassets("label", "alone", "--model", "km.npz", "-o", "bo")
    units = {unit for line in read_lines("bo/train.km") for unit in line}
    assert json.loads(kmassets("evaluate", "bo/train.km", "--json"))["units_used"] == len(units)
