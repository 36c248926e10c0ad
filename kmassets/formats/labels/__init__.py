"""Label files: fairseq's ``.km``, and the other forms that are made from it."""

from collections.abc import Mapping

from kmassets.formats.labels import espnet, gslm, units
from kmassets.formats.labels.interface import LabelForm

__all__ = ["LABEL_FORMS", "LabelForm"]

LABEL_FORMS: Mapping[str, LabelForm] = {form.name: form for form in (espnet.FORM, gslm.FORM, units.FORM)}
"""By the name that ``--form`` takes."""
