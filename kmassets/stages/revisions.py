"""Raise a stage's revision when a fix changes its outputs. They are then made again, and nothing is carried over.

``frontends.revisions`` does this for frames. Fits have none, since an upgrade must never renumber the units.
"""

STATISTICS = 0
LABELS = 0
