import asyncio

import pytest

from skelter.deployments.admission import Admission
from skelter.deployments.errors import ApiError


async def work(admission, seconds, sequences=1, allowed=60):
    try:
        async with admission.admit(lambda: sequences, allowed):
            return await asyncio.sleep(seconds, "finished")
    except ApiError as error:
        return error.code


@pytest.mark.parametrize(("sizes", "refused"), [([5, 3, 1], [2]), ([5, 4, 3], [1]), ([20, 1], [1])])
def test_requests_get_in_up_to_the_limit_and_a_larger_one_gets_in_alone(sizes, refused):
    async def scenario():
        admission = Admission(8)
        return await asyncio.gather(*(work(admission, 0.01, size) for size in sizes))

    expected = ["rate_limit_exceeded" if index in refused else "finished" for index in range(len(sizes))]
    assert asyncio.run(scenario()) == expected


def test_a_request_that_times_out_frees_its_place():
    admission = Admission(8)
    assert asyncio.run(work(admission, 5, allowed=0.01)) == "timeout"
    assert admission.sequences == 0


def test_draining_refuses_newcomers_lets_the_quick_finish_and_ends_the_slow():
    async def scenario():
        admission = Admission(8)
        quick, slow, late = (work(admission, seconds) for seconds in (0.01, 50, 0))
        return await asyncio.gather(quick, slow, admission.drain(0.5), late)

    assert asyncio.run(scenario()) == ["finished", "shutting_down", None, "shutting_down"]


def test_a_graph_that_grows_counts_for_more_and_may_take_half_of_the_limit():
    async def scenario():
        admission, nodes = Admission(8), [1]
        async with admission.admit(lambda: len(nodes), 60):
            nodes += [1] * admission.spare()
            return admission.sequences, await work(admission, 0, 4), await work(admission, 0, 5)

    assert asyncio.run(scenario()) == (4, "finished", "rate_limit_exceeded")
