import json

import numpy as np


def test_a_folder_of_labels_at_an_address_is_evaluated(kmassets, bucket):
    np.save("rows.npy", np.eye(3).repeat([5, 2, 1], axis=0))
    np.save("km.npy", np.eye(3))
    kmassets("label", "rows.npy", "--model", "km.npy", "-o", bucket / "out")
    found = json.loads(kmassets("evaluate", bucket / "out", "--json"))
    assert {name: own["imbalance"] for name, own in found.items()} == {"train.km": 3 * (25 + 4 + 1) / 64}
