"""How many utterances a front end may work on at once."""


def workers_that_fit(most: int, memory: int, shared_bytes: int, bytes_each: int) -> int:
    """From 1 to ``most``, within three quarters of the memory budget. The rest is for whatever takes the frames."""
    return max(1, min(most, (memory * 3 // 4 - shared_bytes) // bytes_each))
