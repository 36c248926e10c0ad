from pathlib import Path

import joblib
import numpy as np
import pytest
import torch

from kmassets import Codebook, KMeans
from kmassets.core.kmeans.loop import Loop
from kmassets.stages.fit.saved_progress import SavedProgress
from tests import reference
from tests.corpora import read_shards, utterances, write_audio, write_per_file, write_shards, write_voices


def centroids(path, **options):
    return Codebook.load(path, **options).centroids


def test_bytes_do_not_depend_on_shards_threads_memory_or_storage(kmassets, monkeypatch):
    matrices = utterances(3000, dim=20)
    options = "-k", 16, "--effort", "quick"
    assert "a sample of" in kmassets("fit", write_shards("one", matrices), *options, "-o", "a.npz", "--threads", 1)
    kmassets("fit", write_shards("many", matrices, 11), *options, "-o", "b.npz", "--threads", 3)
    kmassets("fit", write_per_file("files", {"x": matrices}), *options, "-o", "c.npz", "--shards", 4)
    monkeypatch.setattr("kmassets.stages.fit.frames.available_memory", lambda: 0)
    monkeypatch.setattr("kmassets.stages.fit.frames.fit_bytes", lambda *_: 99_999_000)  # No room for the sample.
    kmassets("fit", "many", *options, "-o", "d.npz", "--memory", "100MB")
    assert len({Path(f"{name}.npz").read_bytes() for name in "abcd"}) == 1
    estimator = KMeans(16, effort="quick", random_state=0).fit(np.concatenate(matrices))
    assert estimator.cluster_centers_.tobytes() == centroids("a.npz").tobytes()


def test_every_format_holds_the_same_centroids_and_names_the_front_end(kmassets):
    write_voices("audio")
    kmassets("features", "audio", "-o", "f")
    for name, source in (("a.npz", "f"), ("b.bin", "audio"), ("c.npy", "audio")):
        kmassets("fit", source, "-k", 5, "-o", f"models/{name}")
        assert (Codebook.load(f"models/{name}").front_end, Codebook.load(f"models/{name}").rate) == ("mfcc", 100)
    frames = np.concatenate(read_shards("f"))
    np.testing.assert_array_equal(np.load("models/c.npy"), centroids("models/a.npz"))
    np.testing.assert_array_equal(
        joblib.load("models/b.bin").predict(frames), reference.nearest(frames, np.load("models/c.npy"))
    )
    assert "Up to date" in kmassets("fit", "audio", "-k", 5, "-o", "models/c.npy")


def test_only_a_sample_of_much_audio_is_extracted(kmassets, monkeypatch):
    for number in range(60):
        write_audio(f"audio/{number}.wav", 100, seed=number, rate=1000)
    extracted = []
    monkeypatch.setattr(
        "kmassets.corpus.shards.audio._extract",
        lambda front_end, utterance, _: (
            extracted.append(utterance),
            (utterance, np.concatenate(list(front_end.extract(utterance)))),
        )[1],
    )
    said = kmassets("fit", "audio", "-k", 4, "--effort", "quick", "-o", "km.npz")
    assert "of 600,000 frames" in said
    assert 0 < len(extracted) < 40
    assert not list(Path(".kmassets").rglob("*.npy"))


def test_percent_draws_the_same_utterances_from_all_over_at_any_sharding(kmassets):
    matrices = [np.full((5, 2), number, np.float32) for number in range(100)]
    for nshard in (1, 7):
        kmassets(
            "fit", write_shards(f"f{nshard}", matrices, nshard), "-k", 10, "--percent", 0.1, "-o", f"{nshard}.npy"
        )
    assert Path("1.npy").read_bytes() == Path("7.npy").read_bytes()
    assert sorted(np.load("1.npy")[:, 0].round() // 10) == list(range(10))
    assert "not a fraction" in kmassets("fit", "f1", "-k", 2, "--percent", 10, "-o", "x.npy", fails=True)


def test_a_start_with_weights_and_passes_is_lloyds_algorithm(kmassets):
    frames = np.concatenate(utterances(40, dtype=np.float64))
    weights = np.random.default_rng(1).uniform(0.1, 3, len(frames))
    for name, array in (("x", frames), ("start", frames[:8]), ("w", weights)):
        np.save(name, array)
    options = "--start", "start.npy", "--weights", "w.npy", "--passes", 3, "--steps"
    said = kmassets("fit", "x.npy", "-k", 8, *options, "-o", "km.npz")
    np.testing.assert_allclose(centroids("km.npz"), reference.lloyd(frames, frames[:8], 3, weights), 1e-10)
    assert f"{reference.inertia(frames, frames[:8], weights):.6g}" in said
    np.save("w", weights[1:])
    assert "one for each frame" in kmassets("fit", "x.npy", "-k", 8, *options, "-o", "km.npz", fails=True)


def test_a_killed_fit_resumes_to_the_same_bytes(kmassets, monkeypatch):
    command = "fit", write_shards("f", utterances(200)), "-k", 12, "--restarts", 2, "-o"
    kmassets(*command, "undisturbed.npz")
    step, offer, steps = Loop._step, SavedProgress.offer, []  # noqa: SLF001

    def offer_then_die(self, progress):
        self._seconds = 0
        offer(self, progress)
        if len(steps) == 70:
            raise KeyboardInterrupt

    monkeypatch.setattr(Loop, "_step", lambda *arguments: (steps.append(1), step(*arguments))[1])
    monkeypatch.setattr(SavedProgress, "offer", offer_then_die)
    kmassets(*command, "km.npz", fails=True)
    assert not Path("km.npz").exists()
    assert "Resuming" in kmassets(*command, "km.npz")
    assert len(steps) <= 2 * 60
    assert Path("km.npz").read_bytes() == Path("undisturbed.npz").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", 5000, "-o", "km.npz"], "5,000 clusters cannot be fitted"),
        (["-k", 10**9, "-o", "km.npz"], "Choose from 1 to"),
        (["-k", 4, "-o", "km.npz", "--memory", "1MB"], "Pass --memory"),
        (["-k", 4, "-o", "km.bin", "--apply", "global"], "would lose that transform"),
        (["-k", 4, "-o", "km.pt"], "--per-speaker"),
        (["-k", 4, "-o", "km.pt", "--per-speaker"], "names no speakers"),
        (["-k", 4, "-o", "km.npz", "--apply", "speaker"], "no speaker"),
        (["-k", 4, "-o", "km.npz", "--device", "cuda:9"], "cuda"),
        (["-k", 4, "-o", "km.npz", "--front-end", "mfcc"], "stored features"),
    ],
)
def test_what_cannot_be_done_is_refused_with_nothing_written(kmassets, arguments, message):
    assert message in kmassets("fit", write_shards("f", utterances()), *arguments, fails=True)
    assert not list(Path().glob("km.*"))


@pytest.mark.parametrize("per_file", [False, True])
def test_a_value_that_is_not_finite_is_named(kmassets, per_file):
    matrices = utterances()
    matrices[7][2, 0] = np.nan
    source = write_per_file("f", {"x": matrices}) if per_file else write_shards("f", matrices, 2)
    place = "u0007.npy: frame 2 of utterance x/u0007" if per_file else "train_1_2.npy: frame 2 of utterance 1"
    assert place in kmassets("fit", source, "-k", 3, "-o", "km.npz", fails=True)


def test_shards_that_each_hold_other_sounds_are_all_seen(kmassets):
    rng = np.random.default_rng(0)
    matrices = [rng.normal(100 * group, 1, (20_000, 4)).astype(np.float32) for group in range(12)]
    kmassets("fit", write_shards("f", matrices, 12), "-k", 12, "--effort", "quick", "-o", "km.npy")
    assert sorted((np.load("km.npy")[:, 0] / 100).round()) == list(range(12))


@pytest.mark.parametrize("engine", ["sklearn", "faiss"])
def test_the_reference_engines_fit_too(kmassets, engine):
    matrices = utterances(40)
    kmassets("fit", write_shards("f", matrices, 2), "-k", 8, "--engine", engine, "-o", "km.npy")
    frames = np.concatenate(matrices)
    assert reference.inertia(frames, np.load("km.npy")) < frames.var(axis=0).sum() / 3


def write_soft_files(folder, speakers):
    for speaker, matrices in speakers.items():
        for number, matrix in enumerate(matrices):
            write_audio(wav := Path(folder, speaker, f"{number}.wav"), 0.1)
            torch.save(torch.from_numpy(matrix).T[None], f"{wav}.soft.pt")
            np.save(f"{wav}.f0.npy", np.zeros(5))
    return folder


def test_a_voice_folder_gives_so_vits_a_codebook_for_each_speaker(kmassets):
    few = [np.repeat(np.eye(3, 6, dtype=np.float32), 10, axis=0)]
    speakers = {"派蒙 (v2)": utterances(6), "a.b, [c]": utterances(6, seed=1), "few": few}
    said = kmassets("fit", write_soft_files("44k", speakers), "--per-speaker", "-k", 8, "-o", "logs/kmeans_8.pt")
    assert "few (3)" in said
    saved = torch.load("logs/kmeans_8.pt", weights_only=False)
    assert sorted(saved) == sorted(speakers)
    for name, matrices in speakers.items():
        frames, centres = np.concatenate(matrices), saved[name]["cluster_centers_"]
        assert len(set(reference.nearest(frames, centres))) == len(centres) == (3 if name == "few" else 8)
        if name != "few":
            assert centres.tobytes() == KMeans(8, random_state=0).fit(frames).cluster_centers_.tobytes()


def test_one_transposed_file_is_named_with_both_shapes(kmassets):
    speakers = {"ann": utterances(5)}
    speakers["ann"][3] = speakers["ann"][3].T.copy()
    error = kmassets("fit", write_soft_files("44k", speakers), "--per-speaker", "-k", 2, "-o", "km.pt", fails=True)
    assert all(part in error for part in ("3.wav.soft.pt", str(speakers["ann"][3].shape), "(frames, 6)", "transposed"))


@pytest.mark.parametrize("name", ["km.pt", "km.npz"])
def test_only_a_changed_or_failed_speaker_is_fitted_again(kmassets, name):
    speakers = {speaker: utterances(4, seed=seed) for seed, speaker in enumerate("abc")}
    speakers["b"][1][0, 0] = np.nan
    command = "fit", "f", "--per-speaker", "-k", 4, "-o"
    write_per_file("f", speakers)
    assert "u0001.npy" in kmassets(*command, name, fails=True)
    write_per_file("f", {"b": utterances(4, seed=8)})
    assert "(1 fitted now)" in kmassets(*command, name)
    write_per_file("f", {"d": utterances(4, seed=9)})
    assert "(1 fitted now)" in kmassets(*command, name)
    kmassets(*command, f"fresh/{name}")
    assert Path(name).read_bytes() == Path("fresh", name).read_bytes()


@pytest.mark.parametrize("audio", [False, True])
def test_speakers_fitted_in_processes_get_the_same_bytes(kmassets, monkeypatch, audio):
    names = "abcdefgh"
    source = (
        write_voices("f", names, 2) if audio else write_per_file("f", {s: utterances(4, seed=ord(s)) for s in names})
    )
    command = "fit", source, "--per-speaker", "-k", 4, "--threads", 2, "-o"
    kmassets(*command, "threads.npz")
    monkeypatch.setattr("kmassets.stages.fit.batches._WORTH_PROCESSES_SECONDS", 0)
    monkeypatch.setattr("kmassets.stages.fit.fitter.Fitter.fit", None)
    kmassets(*command, "processes.npz")
    assert Path("processes.npz").read_bytes() == Path("threads.npz").read_bytes()


def test_a_pattern_finds_speakers_in_file_names(kmassets, data):
    command = "fit", data / "speech/fsdd", "--per-speaker", "-k", 8, "-o", "km.npz"
    assert "6 speakers" in kmassets(*command, "--speaker-pattern", r"_([a-z]+)_")
    assert centroids("km.npz", speaker="theo").shape == (8, 39)
    assert "speaker pattern" in kmassets(*command, "--speaker-pattern", "(", fails=True)
