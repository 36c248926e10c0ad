"""From the bytes of a recording to its samples. ``kmassets.frontends.audio`` is the way in."""
