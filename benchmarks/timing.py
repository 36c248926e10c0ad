"""Best of several runs, on a quiet processor."""

import time

_ONCE_BEYOND_S = 5
_ENOUGH_S = 1.5
_MOST_RUNS = 9


def settle():
    """Wait for the last contestant's OpenMP and BLAS threads, which spin for a while after their work."""
    for _ in range(40):
        before = time.process_time()
        time.sleep(0.03)
        if time.process_time() - before < 0.003:
            return


def best_of(work, run):
    """The least seconds that ``work()`` takes, and its last result. The caller has warmed it up on a little data."""
    settle()
    times = []
    while len(times) < (1 if run.small else _MOST_RUNS):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        if min(times) > _ONCE_BEYOND_S or (len(times) > 1 and sum(times) > _ENOUGH_S):
            break
    return min(times), result
