"""Small inputs for the commands, and readers of what they write."""

from pathlib import Path

import numpy as np
import soundfile


def write_audio(path, seconds=0.5, seed=0, rate=16000, channels=1):
    """A tone that glides, in noise."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    wave = 0.3 * np.sin(2 * np.pi * (rng.uniform(100, 900) + 800 * time) * time) + rng.normal(0, 0.02, len(time))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.repeat(wave[:, None], channels, axis=1), rate)


def write_voices(folder, speakers=("ann", "bo", "cy"), each=3):
    for number, speaker in enumerate(speakers):
        for take in range(each):
            write_audio(Path(folder, speaker, f"{take}.wav"), 0.4 + 0.1 * take, seed=10 * number + take)
    return Path(folder)


def utterances(count=12, dim=6, seed=0, dtype=np.float32):
    """Matrices of different lengths, from a few groups."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, 4, (8, dim))
    lengths = rng.integers(5, 60, count)
    return [(centres[rng.integers(8, size=n)] + rng.normal(size=(n, dim))).astype(dtype) for n in lengths]


def write_shards(folder, matrices, nshard=1, split="train"):
    """As fairseq's feature dumpers do."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for rank in range(nshard):
        own = matrices[round(len(matrices) / nshard * rank) : round(len(matrices) / nshard * (rank + 1))]
        np.save(Path(folder, f"{split}_{rank}_{nshard}.npy"), np.concatenate([matrices[0][:0], *own]))
        Path(folder, f"{split}_{rank}_{nshard}.len").write_text("".join(f"{len(matrix)}\n" for matrix in own))
    return Path(folder)


def write_per_file(folder, matrices_by_speaker):
    """A ``.npy`` for each utterance, in a folder for each speaker."""
    for speaker, matrices in matrices_by_speaker.items():
        Path(folder, speaker).mkdir(parents=True, exist_ok=True)
        for number, matrix in enumerate(matrices):
            np.save(Path(folder, speaker, f"u{number:04}.npy"), matrix)
    return Path(folder)


def read_shards(folder, nshard=1, split="train"):
    matrices = []
    for rank in range(nshard):
        frames = np.load(Path(folder, f"{split}_{rank}_{nshard}.npy"))
        lengths = [int(line) for line in Path(folder, f"{split}_{rank}_{nshard}.len").read_text().splitlines()]
        matrices += np.split(frames, np.cumsum(lengths))[:-1] if lengths else []
    return matrices


def read_lines(path):
    return [[int(word) for word in line.split(" ") if word] for line in Path(path).read_text().split("\n")[:-1]]


def visible_files(folder):
    """Bytes by name, less our receipts."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in paths if ".kmassets" not in p.relative_to(folder).parts
    }
