"""A value in memory, saved under the same rule on overwriting as a command's output."""

import filecmp
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from kmassets.core.copies import brought
from kmassets.core.files import Name
from kmassets.store.atomic import writing_in
from kmassets.store.ownership import Overwrite
from kmassets.store.receipt import NoFacts
from kmassets.store.remote import publishing_file
from kmassets.store.task import Draft, Task


def save(name: Name, stage: str, write: Callable[[Path], object], *, replace: bool) -> None:
    """Put what ``write`` makes at a path or an address. An earlier save there is set aside, not destroyed.

    :param stage: what the file is, in words that follow "holds".
    :param replace: overwrite whatever is there, and keep no copy.
    """
    overwrite = Overwrite.ANYTHING if replace else Overwrite.NOTHING
    with tempfile.TemporaryDirectory() as scratch, publishing_file(name, overwrite) as path:
        with writing_in(Path(scratch)):
            write(made := Path(scratch, "saved"))
        with writing_in(path.parent):
            if brought(path).is_file() and filecmp.cmp(path, made, shallow=False):
                return  # Its receipt, if a command wrote it, says more than ours would.

        def move_in(draft: Draft) -> NoFacts:
            shutil.move(made, draft.path(path.name))
            return NoFacts()

        task = Task(path.parent, path.name, NoFacts, stage, outputs=[path.name], recheck=lambda _: "it differs")
        task.keep_as = lambda earlier, _facts: earlier.record.id[:12]
        task.ensure(move_in, overwrite)
