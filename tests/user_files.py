"""Small inputs as other tools leave them, written with those tools' libraries."""

import json
import pickle
from pathlib import Path

import numpy as np
import torch


def blobs(count, dim, seed=0, centres=12):
    """float32 frames in well separated groups."""
    rng = np.random.default_rng(seed)
    return (
        8 * rng.normal(size=(centres, dim))[rng.integers(centres, size=count)] + rng.normal(size=(count, dim))
    ).astype("f4")


def fairseq_shards(folder, frames, nshard, split="train", length=20):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for rank, part in enumerate(np.split(frames, nshard)):
        np.save(f"{folder}/{split}_{rank}_{nshard}.npy", part)
        Path(f"{folder}/{split}_{rank}_{nshard}.len").write_text(f"{length}\n" * (len(part) // length))


def so_vits_project(speakers):
    """``dataset/44k`` and ``configs/config.json``, which numbers the speakers in the order given."""
    for name, frames in speakers.items():
        Path("dataset/44k", name).mkdir(parents=True)
        for number, part in enumerate(np.array_split(frames, 4)):
            torch.save(torch.from_numpy(part.copy()).T[None], f"dataset/44k/{name}/{number}.wav.soft.pt")
            Path(f"dataset/44k/{name}/{number}.wav").touch()
            np.save(f"dataset/44k/{name}/{number}.wav.f0.npy", np.zeros(len(part)))
    Path("configs").mkdir()
    Path("configs/config.json").write_text(json.dumps({"spk": {name: number for number, name in enumerate(speakers)}}))


def rvc_experiment(folder, frames):
    features = Path(folder, f"3_feature{frames.shape[1]}")
    features.mkdir(parents=True, exist_ok=True)
    for number, part in enumerate(np.array_split(frames, 4)):
        np.save(features / f"0_{number}.npy", part)


def vecs(path, rows):
    """``.fvecs`` or ``.bvecs``, by the rows' type."""
    Path(path).write_bytes(b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows))


def read_lines(path):
    """The labels on each line of a ``.km``."""
    return [np.array(line.split(), int) for line in Path(path).read_text().splitlines()]


def so_vits_centres(path):
    return {name: entry["cluster_centers_"] for name, entry in torch.load(path, weights_only=False).items()}


def so_vits_indexes(path):
    return pickle.loads(Path(path).read_bytes())
