"""Label files: fairseq's ``.km``, and the other forms that are made from it."""

from collections.abc import Mapping

from kmassets.formats.labels import espnet, gslm, json_lines, units
from kmassets.formats.labels.interface import LabelForm

__all__ = ["LABEL_FORMS", "LabelForm"]

_FORMS = espnet.FORM, gslm.FORM, units.FORM, espnet.ASR2, *json_lines.FORMS
LABEL_FORMS: Mapping[str, LabelForm] = {form.name: form for form in _FORMS}
"""The forms that are written for each stream, by name. Those that hold all streams are in ``tables``."""
