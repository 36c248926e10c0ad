"""What a stage did, in lines for a terminal or a log."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.store.receipt import Facts, Receipt

_MOST_NAMED = 10


def shown(path: Path) -> str:
    """A path as short as the current folder allows."""
    return str(path).removeprefix(f"{Path.cwd()}{os.sep}")


def count(number: int, noun: str) -> str:
    """Such as ``1,200 frames``."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def named(names: Sequence[str]) -> str:
    """A list that stays short."""
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def files(receipts: Sequence[Receipt]) -> Iterator[str]:
    """What was written, and what was found finished."""
    for verb, redone in (("Wrote", True), ("Up to date:", False)):
        paths = [path for receipt in receipts if bool(receipt.redone) == redone for path in receipt.paths]
        if len(paths) == 1:
            yield f"{verb} {shown(paths[0])}"
        elif paths:
            folder = receipts[0].folder
            yield f"{verb} {named([str(path.relative_to(folder)) for path in paths])} in {shown(folder)}"


def skipped(receipts: Sequence[Receipt], unlisted: Sequence[InputError] = ()) -> Iterator[str]:
    """The bad inputs that were left out."""
    problems = [*unlisted, *(problem for receipt in receipts for problem in receipt.skipped)]
    if problems:
        yield f"Skipped {count(len(problems), 'bad input')}:"
        yield from (f"  {problem.place}: {problem.cause}" for problem in problems[:_MOST_NAMED])
        if len(problems) > _MOST_NAMED:
            yield "  and more, all of which a run that does not skip them lists."


def _total(receipts: Sequence[Receipt], key: str) -> int:
    return sum(receipt.facts[key] for receipt in receipts)


def _reused(receipts: Sequence[Receipt], how: str = "copied") -> str:
    reused = _total([receipt for receipt in receipts if receipt.redone], "reused_frames")
    return f" ({reused:,} {how} from the last run)" if reused else ""


def _too_short(number: int) -> str:
    return f" {count(number, 'utterance')} had no frames." if number else ""


def _share(sampled: int, frames: int) -> str:
    return f"all {frames:,} frames" if sampled >= frames else f"a sample of {sampled:,} of {frames:,} frames"


def features(ranks: Sequence[Receipt]) -> Iterator[str]:
    """Of extracted ranks."""
    lengths, settings = [length for receipt in ranks for length in receipt.facts["lengths"]], ranks[0].settings
    yield (
        f"Features of {ranks[0].name.rsplit('_', 2)[0]}: {count(sum(lengths), 'frame')}{_reused(ranks)} "
        f"of {ranks[0].facts['dim']} columns from "
        f"{count(len(lengths), 'utterance')}, {settings['front_end']} at {settings['rate']:g} Hz."
        f"{_too_short(lengths.count(0))}"
    )


def statistics(receipt: Receipt) -> Iterator[str]:
    """Of CMVN."""
    facts = receipt.facts
    speakers = f" and {count(facts['speakers'], 'speaker')}" if facts["speakers"] else ""
    source = "a sample of " * facts["sampled"] + count(facts["frames"], "frame")
    source += f"{_reused([receipt], 'carried over')}, {count(facts['utterances'], 'utterance')}"
    front_end = receipt.settings["front_end"]
    title = "Statistics" if front_end == "unknown" else f"Statistics of {front_end}"
    yield f"{title}: {len(facts['mean'])} columns over {source}{speakers}."
    if facts["floored_columns"]:
        yield f"Constant columns, whose variance was floored: {named(list(map(str, facts['floored_columns'])))}."


def codebook(facts: Facts) -> Iterator[str]:
    """Of one model, from ``model_facts``."""
    fit = facts["fit"]
    line = f"Codebook {facts['codebook']}: {count(facts['k'], 'centroid')} of {facts['dim']} columns"
    if "frames" in fit:
        line += f", fitted to {_share(fit['sampled_frames'], fit['frames'])}"
        if percent := fit["settings"]["percent"]:
            line += f" in {100 * percent:g}% of the utterances"
    if fit.get("steps"):
        line += f" in {count(len(fit['steps']), 'step')}; inertia in the last step {fit['steps'][-1][1]:.6g}"
    yield f"{line}."
    if fit.get("unused"):
        yield f"There are too few distinct frames: {fit['unused']:,} of the centroids will never be a label."


def choice(facts: Facts) -> Iterator[str]:
    """A project's codebook, and how re-clustering came to it."""
    yield from codebook(facts)
    if facts["decision"] == "fresh" and facts.get("previous") not in {None, facts["codebook"]}:
        yield f"It is a fresh fit, so its unit ids do not mean what those of {facts['previous']} did."
    if facts["decision"] in {"kept", "replaced"}:
        verdict = f"it replaced {facts['previous']}" if facts["decision"] == "replaced" else "the codebook stayed"
        yield (
            f"Re-clustering changed held-out inertia by {-facts['improvement']:+.2%}. It must fall by "
            f"{facts['margin']:.2%}, so {verdict}. Drift {facts['drift']:.3f}; "
            f"{facts['changed_share']:.1%} of frames changed unit."
        )


def steps(facts: Facts) -> Iterator[str]:
    """Each step of a fit, as it stood before its move."""
    yield f"{'step':>5} {'frames':>13} {'objective':>13} {'imbalance':>10} {'splits':>7}"
    for number, (rows, objective, imbalance, splits) in enumerate(facts["fit"]["steps"], 1):
        yield f"{number:5} {rows:13,} {objective:13.6g} {imbalance:10.3f} {splits:7,}"


def speaker_codebooks(receipt: Receipt) -> Iterator[str]:
    """Of per-speaker models."""
    facts, k = receipt.facts, receipt.settings["k"]
    speakers = facts["speakers"]
    frames, sampled = (sum(own[key] for own in speakers.values()) for key in ("frames", "sampled_frames"))
    refitted = (
        f" ({len(facts['fitted']):,} fitted now)" if receipt.redone and len(facts["fitted"]) < len(speakers) else ""
    )
    yield f"Codebooks of {count(len(speakers), 'speaker')}{refitted}, k = {k:,}, fitted to {_share(sampled, frames)}."
    if fewer := [f"{name} ({own['k']:,})" for name, own in speakers.items() if own["k"] < k]:
        yield f"Fewer clusters, for lack of distinct frames: {named(fewer)}."
    if facts["without_frames"]:
        yield f"No codebook, for lack of frames: {named(facts['without_frames'])}."
    if facts["without_speaker"]:
        yield f"Left out {count(facts['without_speaker'], 'utterance')} with no speaker."


def labels(ranks: Sequence[Receipt]) -> Iterator[str]:
    """Of labelled ranks of one split."""
    settings, rate = ranks[0].settings, ranks[0].facts["rate"]
    advice = "The label rate is unknown: it is the features' frame rate."
    yield (
        f"Labels of {settings['split']}: {count(_total(ranks, 'frames'), 'label')}{_reused(ranks)} on "
        f"{count(_total(ranks, 'lines'), 'line')}, from codebook {settings['labels_of']}."
        f"{_too_short(_total(ranks, 'blank_lines'))} "
        + (advice if rate == "unknown" else f"Train with label_rate={rate:g}.")
    )
    yield from left_out(ranks)


def left_out(ranks: Sequence[Receipt]) -> Iterator[str]:
    """The utterances that per-speaker labels do not cover."""
    counts = [receipt.facts["without_codebook"] for receipt in ranks]
    if names := sorted({name or "(none)" for speakers in counts for name in speakers}):
        utterances = count(sum(sum(speakers.values()) for speakers in counts), "utterance")
        yield f"Left out of {ranks[0].settings['split']}: {utterances} of speakers with no codebook: {named(names)}."
