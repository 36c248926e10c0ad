"""Projects of short tones, and their stages run with no Dagster. The tests use them too."""

import wave
import zlib

import numpy as np

from kmassets.stages.project.project import Project
from kmassets.stages.report.project import project_report

RATE = 16_000
_PITCHES = np.array([200, 330, 500, 760, 1100, 1600, 2300, 3200])


def write_tones(folder, speakers, numbers, *, seconds=0.5, pitch=1.0):
    """``{speaker}/{speaker}-{number}.wav``: a tone every tenth of a second, in noise, decided by the file's name."""
    for speaker in speakers:
        (folder / speaker).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            name = f"{speaker}-{number:03}"
            random = np.random.default_rng(zlib.crc32(name.encode()))
            hertz = np.repeat(random.choice(_PITCHES * pitch, round(10 * seconds)), RATE // 10)
            sound = 8000 * np.sin(2 * np.pi / RATE * np.cumsum(hertz)) + random.normal(0, 300, len(hertz))
            with wave.open(str(folder / speaker / f"{name}.wav"), "wb") as file:
                file.setparams((1, 2, RATE, len(sound), "NONE", "not compressed"))
                file.writeframes(sound.astype("<i2").tobytes())


def run_stages(place, *, fresh=False):
    """What the assets call, in their order. Return the project."""
    project = Project(place)
    with project.job() as job:
        for split in project.nshards:
            project.features(job, split)
            project.finish_features(job, split)
            project.speaker_statistics(job, split)
        project.choose_codebook(job, fresh=fresh)
        project.publish_codebook(job)
        codebooks = [project.label_codebook(job)]
        if project.settings.speakers:
            project.speaker_codebooks(job)
            project.publish_speaker_codebooks(job)
            codebooks.insert(0, project.label_codebook(job, per_speaker=True))
        for codebook in codebooks:
            for split in project.nshards:
                project.labels(job, codebook, split)
            merged = project.merge(job, codebook)
        project.publish_labels(job, codebook, merged)
        project_report(project, job)
    return project
