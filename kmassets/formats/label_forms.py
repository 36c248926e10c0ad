"""The names that ``--form`` takes. They stand apart from their writers in ``labels``, so that help needs no numpy."""

from typing import Literal, get_args

FormName = Literal["espnet", "gslm", "units", "jsonl", "parquet", "asr2", "slamkit", "fastabx", "discophon"]
FORM_NAMES: tuple[FormName, ...] = get_args(FormName)
