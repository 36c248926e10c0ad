"""Which front end a toolkit's statistics file must be measured with."""

from collections.abc import Iterable

from kmassets.core.errors import InputError

FORMAT_FRONT_ENDS = {"funasr": "funasr", "am-mvn": "funasr", "wenet": "wenet", "espnet": "espnet"}
"""By the statistics format. Kaldi's and fairseq's are absent: their recipes use features of many kinds."""


def front_end_for(formats: Iterable[str], named: str | None = None) -> str | None:
    """The front end with which to measure audio for these formats: the one named, else the one that they imply."""
    if _is_encoder(named):
        return named
    implied = {FORMAT_FRONT_ENDS[form]: form for form in formats if form in FORMAT_FRONT_ENDS}
    if len(implied) > 1:
        where, cause = " and ".join(implied.values()), "these toolkits make different frames from the same audio"
        raise InputError(f"formats {where}", cause, "Measure the audio once for each")
    require_suited(implied.values(), named, "Name no front end, or {}")
    return next(iter(implied), named)


def require_suited(formats: Iterable[str], front_end: str | None, remedy: str) -> None:
    """Refuse to write a toolkit's file from another front end's frames. ``remedy`` has a place for the right one.

    An encoder belongs to no toolkit, and goes with any format, as do frames whose front end is unknown.
    """
    if front_end is None or _is_encoder(front_end):
        return
    own = front_end.strip().lower()
    for form in formats:
        if (name := FORMAT_FRONT_ENDS.get(form, own)) != own:
            cause = f"its toolkit makes the frames of front end {name}, not those of {front_end}"
            raise InputError(f"format {form}", cause, remedy.format(name))


def _is_encoder(front_end: str | None) -> bool:
    return (front_end or "").strip().lower().startswith("hf:")
