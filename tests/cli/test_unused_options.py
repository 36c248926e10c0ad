"""An option that can have no effect is refused, not dropped."""

from pathlib import Path

import numpy as np
import pytest

from tests.corpora import utterances, write_voices


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("label audio --model km.npz --rate 50 -o out", "mfcc frames come at 100 a second, not 50"),
        ("label features --model km.npz --rate 50 -o out", "mfcc frames come at 100 a second, not 50"),
        ("fit base.npy -k 2 --shards 4 -o out/km.npz", "never cut into ranks"),
        ("init audio --dir out --speaker-pattern a", "Add --speaker-k"),
        ("evaluate train.km --front-end mfcc", "describe --features"),
        ("evaluate train.km --split valid", "describe --features"),
    ],
)
def test_it_is_refused(kmassets, command, cause):
    kmassets("features", write_voices("audio", ["ann"]), "-o", "features")
    kmassets("fit", "features", "-k", 2, "--rate", 100, "-o", "km.npz")
    np.save("base.npy", utterances()[0])
    Path("train.km").write_text("0 1\n")
    assert cause in kmassets(*command.split(), fails=True)
    assert not Path("out").exists()
