"""Puts audio files into each kind of container, with its owner's writer where that is a library.

Each function takes (key, speaker, file) triples, a folder, and how many go into one archive.
"""

import io
import json
import tarfile
from itertools import count

import soundfile


def _shards(recordings, folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    return zip(count(), (recordings[start : start + size] for start in range(0, len(recordings), size)))


def add_member(archive, name, content):
    header = tarfile.TarInfo(name)
    header.size = len(content)
    archive.addfile(header, io.BytesIO(content))


def webdataset(recordings, folder, size):
    """With Emilia's metadata."""
    from webdataset import TarWriter

    for number, shard in _shards(recordings, folder, size):
        with (folder / f"EN-B{number:06}.tar").open("wb") as stream, TarWriter(stream) as writer:
            for key, speaker, file in shard:
                fields = {"id": key, "wav": f"mp3/{key}.mp3", "text": "Words.", "speaker": speaker, "language": "en"}
                writer.write({"__key__": key, file.suffix[1:]: file.read_bytes(), "json": fields})


def wenet(recordings, folder, size):
    for number, shard in _shards(recordings, folder, size):
        with tarfile.open(folder / f"shards_{number:09}.tar", "w") as archive:
            for key, _, file in shard:
                add_member(archive, f"{key}.txt", b"words")
                add_member(archive, key + file.suffix, file.read_bytes())


def nemo(recordings, folder, size):
    lines = []
    for number, shard in _shards(recordings, folder, size):
        with tarfile.open(folder / f"audio_{number}.tar", "w", dereference=True) as archive:
            for key, speaker, file in shard:
                archive.add(file, key + file.suffix)
                row = {"audio_filepath": key + file.suffix, "duration": soundfile.info(file).duration + 0.001}
                lines.append(json.dumps(row | {"speaker": speaker, "shard_id": number}) + "\n")
    (folder / "tarred_audio_manifest.json").write_text("".join(lines), encoding="utf-8")


def shar(recordings, folder, size):
    from lhotse import Recording, SupervisionSegment
    from lhotse.shar import SharWriter

    folder.mkdir(parents=True, exist_ok=True)
    with SharWriter(folder, {"recording": recordings[0][2].suffix[1:]}, size) as writer:
        for key, speaker, file in recordings:
            cut = Recording.from_file(file, key).to_cut()
            cut.supervisions = [SupervisionSegment(key, key, 0, cut.duration, speaker=speaker)]
            writer.write(cut)


def data_set(recordings):
    import datasets

    datasets.disable_progress_bars()
    columns = {
        "audio": [{"bytes": file.read_bytes(), "path": file.name} for _, _, file in recordings],
        "id": [key for key, _, _ in recordings],
        "speaker_id": [speaker for _, speaker, _ in recordings],
    }
    return datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio(decode=False))


def parquet(recordings, folder, size):
    total = -(-len(recordings) // size)
    for number, shard in _shards(recordings, folder, size):
        data_set(shard).to_parquet(folder / f"train-{number:05}-of-{total:05}.parquet", min(100, -(-size // 2)))


def snappy_parquet(recordings, folder, size):
    """As older versions of datasets wrote it, and as most of the hub is: compressed, with a dictionary."""
    import pyarrow.parquet as pq

    for number, shard in _shards(recordings, folder, size):
        pq.write_table(data_set(shard).data.table, folder / f"{number:04}.parquet", min(100, -(-size // 2)))


def arrow(recordings, folder, size):
    data_set(recordings).save_to_disk(folder, num_shards=-(-len(recordings) // size))


CONTAINERS = {
    "WebDataset": webdataset,
    "WeNet shards": wenet,
    "NeMo tarred": nemo,
    "lhotse Shar": shar,
    "Parquet": parquet,
    "Parquet, snappy": snappy_parquet,
    "Arrow": arrow,
}
