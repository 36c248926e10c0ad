"""Where the codebooks that users pickled with the first release look for their classes."""

import sys
from typing import Any

from kmassets.api import codebook as current
from kmassets.core.codebook import Codebook as Model
from kmassets.core.codebook import FrameKind

__all__ = ["Codebook", "FrameKind", "Model"]

sys.modules["kmassets.core.model"] = sys.modules[__name__]  # A pickle names it next, for the other two.


class Codebook(current.Codebook):
    """Turns into ``kmassets.Codebook`` as it is unpickled."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        model = Model(**{name: value for name, value in vars(state["_model"]).items() if name != "id"})
        vars(self).update(vars(current.Codebook.of(model, None)), _compute=state["_compute"])
        object.__setattr__(self, "__class__", current.Codebook)
