"""The bounded pipeline behind hashing, writing and transfers."""

import time

from hypothesis import given
from hypothesis import strategies as st

from enginebuild_builder.system.threads import Workers


@given(st.lists(st.sampled_from([0, 0.001]), max_size=12), st.integers(1, 4), st.integers(0, 4))
def test_results_come_in_order_and_never_fall_further_behind_than_the_backlog(pauses, threads, backlog):
    results = []
    with Workers(threads, backlog, results.append) as workers:
        for number, pause in enumerate(pauses):
            workers.submit(lambda number, pause: time.sleep(pause) or number, number, pause)
            assert number + 1 - len(results) <= backlog
    assert results == list(range(len(pauses)))
