from functools import reduce

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from collbench.core.cases import Case
from collbench.core.ops import DTYPE_BYTES, REDOPS
from collbench.workloads import patterns
from collbench.workloads.collectives import WORKLOAD

CPU = torch.device("cpu")
FOLDS = {"sum": torch.add, "avg": torch.add, "prod": torch.mul, "min": torch.minimum, "max": torch.maximum}
CHECKABLE = [(d, r) for d in DTYPE_BYTES for r in REDOPS if not WORKLOAD.skip_reason(Case("all_reduce", d, 8, r), 2)]


def filled(pattern, count, dtype):
    buffer = torch.empty(count, dtype=dtype)
    pattern.fill(buffer)
    return buffer


@pytest.mark.parametrize(("name", "redop"), CHECKABLE)
@pytest.mark.parametrize("ranks", [2, 3, 72, 300])
def test_a_reduction_is_right_in_its_own_type_and_misses_any_rank(name, redop, ranks):
    dtype = getattr(torch, name)
    terms = [filled(patterns.contribution(rank, ranks, redop, dtype, CPU), 600, dtype) for rank in range(ranks)]
    if redop == "avg":
        terms = [term * torch.tensor(1 / ranks, dtype=dtype) for term in terms]

    def folded(parts):
        return reduce(lambda left, right: FOLDS[redop](left.double(), right.double()).to(dtype), parts)

    expected = patterns.reduction(ranks, redop, dtype, CPU)
    assert expected.compare(folded(terms)) is None
    assert expected.compare(folded(terms[::-1])) is None
    assert expected.compare(folded(terms[:-1])) is not None
    assert expected.compare(folded(terms[1:])) is not None


@given(st.sampled_from(list(DTYPE_BYTES)), st.integers(1, 200_000), st.integers(0, 2**40), st.data())
def test_one_changed_element_is_found_where_it_is(name, count, start, data):
    dtype = getattr(torch, name)
    pattern = patterns.stream(3, dtype, CPU).from_offset(start)
    buffer = filled(pattern, count, dtype)
    assert pattern.compare(buffer) is None
    place = data.draw(st.integers(0, count - 1))
    patterns.poison(buffer[place : place + 1])
    found = pattern.compare(buffer)
    assert found.elements == 1
    assert found.example.startswith(f"element {place} is")


@pytest.mark.parametrize("power", range(2, 25, 2))
def test_no_two_chunks_or_ranks_hold_the_same_data(power):
    starts = [
        tuple(filled(patterns.stream(rank, torch.int32, CPU).from_offset(chunk << power), 4, torch.int32).tolist())
        for rank in range(8)
        for chunk in range(8)
    ]
    assert len(set(starts)) == 64
