"""Makes stored.tar.gz. It must be run with the first release's code: README.md says how."""

import json
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers
from click.testing import CliRunner

import kmassets
from kmassets.cli import main

PLACE, ARCHIVE = Path("/tmp/first-release"), Path(__file__).resolve().with_name("stored.tar.gz")
SPEAKERS = "[speakers]\nk = 3\n"
PROJECTS = {
    "plain": 'train = "../audio"\nvalid = "../valid"\n[features]\nshards = 2\nskip_bad = true\n'
    f'{SPEAKERS}[labels]\nforms = ["units"]\n',
    "encoder": 'train = "../audio"\n[features]\nfront_end = "hf:../model:1"\nstore = false\nskip_bad = true\n',
    "half": 'train = "../valid"\n[features]\nshards = 2\n',
    "mixed": f'train = "../formats"\n[features]\nshards = 2\n{SPEAKERS}',
}
ENCODER = "--front-end hf:model:2 --option max_chunk=6000"
STEPS = {
    "audio": [
        "features audio -o steps/features --shards 2 --skip-bad",
        "cmvn steps/features -o steps/cmvn --per-speaker",
        "fit steps/features -k 4 --apply global -o steps/global.npz",
        "fit audio -k 4 --skip-bad -o steps/km.bin",
        "label steps/features --model steps/global.npz -o steps/labels --form espnet",
        "label audio --model steps/km.bin -o steps/direct --shards 2 --skip-bad",
        "convert steps/km.bin steps/centroids.npy",
    ],
    "segments": [
        "features segments -o steps/segments",
        "fit segments -k 4 --apply speaker -o steps/by_speaker.npz",
        "label steps/segments --model steps/by_speaker.npz -o steps/segment_labels",
    ],
    "stored": [
        "fit matrices -k 3 --per-speaker -o steps/speakers.npz",
        "label matrices --model steps/speakers.npz -o steps/speaker_labels",
        "fit shards -k 3 -o steps/shards.npy",
        "label shards --manifest valid.tsv --rate 100 --model steps/shards.npy -o steps/named",
        "drop-in dump_km_label shards train steps/shards.npy 1 0 steps/drop_in",
        "fit matrices/a/0.npy --rows 2:30 -k 3 -o steps/vectors.npy",
    ],
    "encoder": [
        f"features valid -o steps/encoded {ENCODER}",
        "fit steps/encoded -k 3 -o steps/encoded.npz",
        f"label valid --model steps/encoded.npz -o steps/encoded_labels {ENCODER}",
    ],
    "sweep": ["sweep segments -k 3 -o steps/sweep"],
    "sweep with valid": ["sweep segments -k 3 --valid valid -o steps/judged"],
    "sweep of layers": ["sweep audio --skip-bad -k 2 --layers 1,2 -o steps/layers --front-end hf:model"],
    "compressed labels": ["label formats --model steps/km.bin -o steps/compressed"],
    "compressed statistics": ["cmvn formats -o steps/compressed_cmvn"],
    "compressed codebook": ["fit formats -k 4 -o steps/compressed.bin"],
    "codebook of compressed features": [
        "features formats -o steps/compressed_features --shards 2",
        "fit steps/compressed_features -k 4 -o steps/compressed.npz",
    ],
    "truncated": ["features cut -o steps/cut --skip-bad", "cmvn cut -o steps/cut_cmvn --skip-bad"],
    "rounded": ["features rounded -o steps/rounded"],
    "resampled": ["features rates -o steps/resampled --front-end wenet --option n_mels=8"],
    "chunked": [f"features rates -o steps/chunked {ENCODER}"],
    "speechbrain": ["convert steps/km.bin steps/speechbrain.pt --to speechbrain"],
}
random = np.random.default_rng(0)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def tones(path, seconds=0.2, rate=16000, **form):
    """In coarse steps, so that they compress well."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pitch = np.repeat(random.uniform(200, 3000, 20), rate // 25)[: round(seconds * rate)]
    soundfile.write(path, np.round(8 * np.sin(2 * np.pi * np.cumsum(pitch) / rate)) / 32, rate, **form)


def segments(folder, starts):
    write(f"{folder}/wav.scp", "whole rates/long.wav\n")
    write(f"{folder}/segments", "".join(f"u{i:02} whole {s:.5f} {s + 0.03125:.5f}\n" for i, s in enumerate(starts)))
    write(f"{folder}/utt2spk", "".join(f"u{i:02} s{i % 2}\n" for i in range(len(starts))))


def write_inputs():
    for name in "a/0 a/1 a/2 b/0 b/1 b/2".split():  # noqa: SIM905
        tones(f"audio/{name}.wav")
    write("audio/a/junk.wav", "This is not audio.")
    for name in "valid/a/0.flac valid/a/1.flac formats/a/0.wav formats/b/0.wav formats/b/1.wav".split():  # noqa: SIM905
        tones(name)
    tones("formats/a/mpeg.mp3")
    tones("formats/a/vorbis.ogg")
    tones("formats/a/opus.opus", format="OGG", subtype="OPUS")
    tones("cut/whole.wav")
    tones("cut/short.mp3", 0.5)
    Path("cut/short.mp3").write_bytes(Path("cut/short.mp3").read_bytes()[:-200])
    tones("rates/narrow.wav", rate=8000)
    tones("rates/long.wav", 0.5)
    segments("segments", [i % 14 / 32 for i in range(70)])
    segments("rounded", [0, 0.12504, 0.25])
    for name in "a/0", "b/0":
        Path("matrices", name).parent.mkdir(parents=True)
        np.save(f"matrices/{name}.npy", random.normal(size=(40, 4)).astype(np.float32))
    write("shards/train_0_1.len", "18\n18\n")
    np.save("shards/train_0_1.npy", random.normal(size=(36, 4)).astype(np.float32))
    write("valid.tsv", "valid\na/0.flac\t3200\na/1.flac\t3200\n")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    positions = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    transformers.HubertModel(transformers.HubertConfig(conv_dim=[4] * 7, **sizes, **positions)).save_pretrained(
        "model"
    )
    write("model/preprocessor_config.json", '{"do_normalize": true}')


def run(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert not result.exit_code, result.output


def anonymous(entry):
    if not entry.name.endswith((".dagster", ".html", "workspace.yaml")):
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
    return None


if __name__ == "__main__":
    shutil.rmtree(PLACE, ignore_errors=True)
    PLACE.mkdir()
    os.chdir(PLACE)
    write_inputs()
    for name, settings in PROJECTS.items():
        run(f"init valid --dir {name}")
        write(f"{name}/kmassets.toml", f"[splits]\n{settings}[codebook]\nk = 4\n")
        run(f"run {name}" + " --rank 0" * (name == "half"))
    for commands in STEPS.values():
        for command in commands:
            run(command)
    write("steps.json", json.dumps(STEPS))
    frames = np.load("steps/features/train_0_2.npy")
    estimator, codebook = kmassets.KMeans(4, random_state=0).fit(frames), kmassets.Codebook.load("steps/global.npz")
    Path("pickled.pkl").write_bytes(pickle.dumps((estimator, codebook)))
    with tarfile.open(ARCHIVE, "w:gz") as archive:
        archive.add(".", filter=anonymous)
