"""Which front end a toolkit's statistics file must be measured with."""

from collections.abc import Iterable

from kmassets.core.errors import InputError

FORMAT_FRONT_ENDS = {"funasr": "funasr", "am-mvn": "funasr", "wenet": "wenet", "espnet": "espnet"}
"""By the statistics format. Kaldi's and fairseq's are absent: their recipes use features of many kinds."""


def front_end_for(formats: Iterable[str], named: str | None = None) -> str | None:
    """The front end with which to measure audio for these formats: the one named, else the one that they imply.

    An encoder belongs to no toolkit, and goes with any format.
    """
    if named is not None and named.strip().lower().startswith("hf:"):
        return named
    implied = {FORMAT_FRONT_ENDS[form]: form for form in formats if form in FORMAT_FRONT_ENDS}
    if len(implied) > 1:
        where, cause = " and ".join(implied.values()), "these toolkits make different frames from the same audio"
        raise InputError(f"formats {where}", cause, "Measure the audio once for each")
    for name, form in implied.items():
        if named is not None and named.strip().lower() != name:
            cause = f"its toolkit makes the frames of front end {name}, not those of {named}"
            raise InputError(f"format {form}", cause, f"Name no front end, or {name}")
    return next(iter(implied), named)
