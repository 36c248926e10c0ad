"""What the UI shows of a receipt."""

from typing import Any

import dagster as dg

from kmassets.orchestration import plots
from kmassets.store.receipt import Receipt

Metadata = dict[str, Any]


def of_receipt(receipt: Receipt, *facts: str) -> Metadata:
    """Some of its facts, with why the work was done, how fast, and where the result is."""
    shown = {name: receipt.facts[name] for name in facts if receipt.facts.get(name) is not None}
    shown["work"] = f"done, because {receipt.redone}" if receipt.redone else "none: it was up to date"
    if receipt.redone and (seconds := receipt.facts.get("seconds")):
        shown["seconds"] = seconds
        if frames := receipt.facts.get("frames"):
            shown["frames_per_second"] = round(frames / seconds)
    if skipped := receipt.facts.get("skipped"):
        shown["skipped_inputs"] = len(skipped)
    return shown | ({"path": dg.MetadataValue.path(receipt.paths[0])} if receipt.outputs else {})


def of_codebook(receipt: Receipt) -> Metadata:
    """Its numbers plot over time, so a run that changed nothing does not repeat the last change."""
    shown = of_receipt(receipt, "codebook", "k", "decision", "inertia", "improvement", "drift", "changed_share")
    if not receipt.redone:
        shown |= {"drift": 0.0, "changed_share": 0.0}
    steps = receipt.facts["fit"].get("steps")
    return shown | ({"convergence": plots.convergence(steps)} if steps else {})


def of_figures(figures: dict[str, dict[str, float]]) -> Metadata:
    """Each split's figures against its reference."""
    return {f"{split}/{name}": value for split, own in figures.items() for name, value in own.items()}
