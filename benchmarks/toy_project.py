"""Projects of short tones, and their stages run with no Dagster. The tests use them too."""

import wave
import zlib

import numpy as np

from kmassets import Project
from kmassets.project import graph
from kmassets.project.run import Run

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
    """Every step of the graph, without Dagster and without the checks. Return the project."""
    project = Project(place)
    with project.executor() as executor:
        Run(project, fresh=fresh).make(graph.steps_of(project), executor)
    return project
