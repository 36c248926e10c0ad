"""Loads each export as its consumer does. It imports nothing of ours, so that an old environment can run it.

Run in a folder of exports named after their consumers, it saves what each consumer makes of ``frames.npy``.
"""

import json
import pickle
import struct
from pathlib import Path

import numpy as np


def by_centres(path, frames):
    """fairseq and ESPnet."""
    import joblib

    centres = joblib.load(path).cluster_centers_.transpose()
    return ((frames**2).sum(1, keepdims=True) - 2 * frames @ centres + (centres**2).sum(0)).argmin(1)


def torchaudio(path, frames):
    import joblib
    import torch

    centres, rows = torch.from_numpy(joblib.load(path).cluster_centers_.transpose()), torch.from_numpy(frames)
    return (rows.pow(2).sum(1, keepdim=True) - 2 * rows @ centres + centres.pow(2).sum(0)).argmin(1).numpy()


def by_predict(path, frames):
    """GSLM and textlesslib."""
    import joblib

    model = joblib.load(path)
    model.verbose = False
    assert model.n_clusters == len(model.cluster_centers_)
    assert repr(model).startswith("MiniBatchKMeans(")  # Fails if a parameter is missing.
    np.testing.assert_array_equal(model.transform(frames).argmin(1), model.predict(frames))
    return model.predict(frames)


def speechbrain(path, frames):
    """``DiscreteSSL.encode`` gives ``predict`` a tensor, not an array."""
    import torch

    return by_predict(path, torch.from_numpy(frames))


def so_vits(path, frames):
    import torch
    from sklearn.cluster import KMeans

    entry = torch.load(path)["派蒙 (v2)"]
    model = KMeans(entry["n_features_in_"])
    vars(model).update({key: entry[key] for key in ("n_features_in_", "_n_threads", "cluster_centers_")})
    return model.predict(frames)


def flat_index(path, frames):
    import faiss

    return faiss.read_index(str(path)).search(frames, 1)[1][:, 0]


def bare_centroids(path, frames):
    import faiss

    return faiss.knn(frames, np.load(path), 1)[1][:, 0]


def retrieve(index, frames):
    """Each frame's eight neighbours among the rows that the index gives back."""
    assert index.nprobe == 1
    neighbours = index.search(frames, 8)[1]
    assert neighbours.min() >= 0
    return index.reconstruct_n(0, index.ntotal)[neighbours]


def rvc_index(path, frames):
    import faiss

    return retrieve(faiss.read_index(str(path)), frames)


def so_vits_index(path, frames):
    return retrieve(pickle.loads(path.read_bytes())[3], frames)


def by_sums(frames, count, sums, squares):
    mean = np.asarray(sums) / count
    return (frames - mean) / np.sqrt(np.maximum(np.asarray(squares) / count - mean * mean, 1e-20))


def by_json(*keys):
    def normalise(path, frames):
        content = json.loads(path.read_text())
        assert set(content) == set(keys)
        assert isinstance(content[keys[0]], int)
        return by_sums(frames, *(content[key] for key in keys))

    return normalise


def am_mvn(path, frames):
    lines = [line.split() for line in path.read_text().splitlines()]
    assert len(lines) == 8
    vectors = {}
    for number, tokens in enumerate(lines):
        if tokens[0] in ("<AddShift>", "<Rescale>") and lines[number + 1][0] == "<LearnRateCoef>":
            vectors[tokens[0]] = np.array(lines[number + 1][3:-1]).astype(np.float32)
    return (frames + vectors["<AddShift>"]) * vectors["<Rescale>"]


def kaldi_matrix(path, offset=0):
    content = path.read_bytes()
    token, four, rows, also_four, columns = struct.unpack_from("<5sBiBi", content, offset)
    assert (token, four, also_four) == (b"\0BDM ", 4, 4)
    return np.frombuffer(content, "<f8", rows * columns, offset + 15).reshape(rows, columns)


def by_matrix(matrix, frames):
    return by_sums(frames, matrix[0, -1], matrix[0, :-1], matrix[1, :-1])


def wenet_kaldi_text(path, frames):
    tokens = path.read_text().split()
    assert [tokens[0], *tokens[-2:]] == ["[", "0", "]"]
    return by_matrix(np.array([float(token) for token in tokens[1:-1]]).reshape(2, -1), frames)


def espnet_statistics(path, frames):
    with np.load(path) as arrays:
        assert arrays["count"].shape == ()
        return by_sums(frames, arrays["count"], arrays["sum"], arrays["sum_square"])


def fairseq_statistics(path, frames):
    with np.load(path) as arrays:
        assert arrays["mean"].dtype == arrays["std"].dtype == np.float32
        return (frames - arrays["mean"]) / arrays["std"]


LABELLERS = {
    **dict.fromkeys(["fairseq", "espnet"], by_centres),
    **dict.fromkeys(["gslm", "textless", "sklearn", "joblib"], by_predict),
    "speechbrain": speechbrain,
    "torchaudio": torchaudio,
    "so-vits-svc": so_vits,
    "faiss": flat_index,
    "npy": bare_centroids,
}
RETRIEVERS = {"rvc": rvc_index, "so-vits-svc": so_vits_index}
NORMALISERS = {
    "funasr": by_json("total_frames", "mean_stats", "var_stats"),
    "am-mvn": am_mvn,
    "wenet": by_json("frame_num", "mean_stat", "var_stat"),
    "kaldi": lambda path, frames: by_matrix(kaldi_matrix(path), frames),
    "kaldi-text": wenet_kaldi_text,
    "espnet": espnet_statistics,
    "fairseq": fairseq_statistics,
}


def save_own_models(frames):
    """Fit and save as users of this environment do, for kmassets to read."""
    import joblib
    import torch
    from sklearn.cluster import MiniBatchKMeans

    model = MiniBatchKMeans(5, n_init=1, random_state=0).fit(frames)
    joblib.dump(model, "theirs.bin")
    joblib.dump(model, "theirs.z", compress=3)
    torch.save({"a": {"cluster_centers_": model.cluster_centers_}}, "theirs.pt")
    return model.cluster_centers_


if __name__ == "__main__":
    queries = np.load("frames.npy")
    results = {
        f"{name}.{family}": load(Path(f"{name}.{family}"), queries)
        for family, loaders in (("codebook", LABELLERS), ("index", RETRIEVERS), ("statistics", NORMALISERS))
        for name, load in loaders.items()
    }
    np.savez("results.npz", theirs=save_own_models(queries), numpy=np.__version__, **results)
