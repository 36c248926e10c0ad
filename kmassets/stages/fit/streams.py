"""A codebook's streams, fitted one after another to the same stored frames."""

from collections.abc import Sequence
from dataclasses import replace

from kmassets.core.arrays import Float64s, Matrix
from kmassets.core.codebook import Codebook, stream_names
from kmassets.core.errors import InputError
from kmassets.corpus.shards.base import Shard
from kmassets.stages.fit.fitter import Fitter
from kmassets.stages.fit.frames import StreamView
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.fit.saved_progress import SavedProgress


def fit_streams(
    fitter: Fitter,
    shards: Sequence[Shard],
    request: FitRequest,
    population: int,
    saved: SavedProgress,
    *,
    start: Codebook | None = None,
    weights: Float64s | None = None,
) -> Codebook:
    """Fit every stream. Each gets the centroids that a fit of its layer, or of its residuals, would get alone."""
    kind, fitted = shards[0].kind, dict[str, Codebook]()
    layers, requests = stream_names(kind.layers, request.residual), request.of_streams(kind)
    if start and len(start.tables) != len(requests):
        cause = f"it has the streams {', '.join(start.tables)}, and the fit has {', '.join(requests)}"
        raise InputError("starting codebook", cause, "Give the --residual that it was fitted with")
    starts = dict(zip(requests, start.tables.values(), strict=True)) if start else {}
    for layer, steps in enumerate(layers):
        earlier: tuple[Matrix, ...] = ()
        for stream in steps:
            own, progress = replace(fitter, view=StreamView(layer, len(layers), earlier)), saved
            if len(requests) > 1:
                own = replace(own, title=f"{fitter.title} {stream}")
                progress = saved.of_part(stream, [codebook.id for codebook in fitted.values()])
            result = own.fit(
                shards,
                requests[stream],
                population=population,
                start=starts.get(stream),
                weights=weights,
                saved=progress,
            )
            fitted[stream] = fitter.codebook(result, requests[stream], kind, population)
            earlier += (result.centroids,)
    first, *others = fitted.values()
    if not others:
        return first
    fit = {
        "settings": request.recorded(),
        "frames": population,
        "sampled_frames": max(own.fit["sampled_frames"] for own in fitted.values()),
        "streams": {stream: dict(own.fit) for stream, own in fitted.items()},
    }
    return replace(first, fit=fit, several={stream: own.centroids for stream, own in fitted.items()})
