"""``--write-audio`` with object storage."""

from pathlib import Path

import numpy as np
import soundfile

from tests.corpora import write_audio

LABEL = "--model", "km.npy", "--front-end", "mfcc"


def test_objects_are_written_to_a_disk_and_only_there(kmassets, bucket):
    np.save("km.npy", np.eye(39, dtype=np.float32))
    write_audio(Path("audio/a.wav"))
    source = bucket.put_folder("audio")
    assert "fairseq needs audio on a disk" in kmassets("label", source, *LABEL, "-o", "labels")
    assert "Train with" in kmassets("label", source, *LABEL, "-o", "labels", "--write-audio")
    root, row = Path("labels/train.tsv").read_text().splitlines()
    np.testing.assert_array_equal(soundfile.read(Path(root, row.split("\t")[0]))[0], soundfile.read("audio/a.wav")[0])
    assert "Label into a folder" in kmassets(
        "label", source, *LABEL, "-o", bucket / "out", "--write-audio", fails=True
    )
    assert not bucket.keys("out")
