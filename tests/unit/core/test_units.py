import re
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collbench.core.errors import UsageError
from collbench.core.naming import name_ranks, spans
from collbench.core.ops import OPS, bytes_by_distance, bytes_by_group_rank
from collbench.core.privacy import redact, storable
from collbench.core.units import format_size, parse_rate, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("8", 8), ("8B", 8), ("8K", 8192), ("64m", 2**26), ("8G", 2**33), ("1.5 MiB", 3 * 2**19), (" 1T ", 2**40)],
)
def test_sizes_are_powers_of_1024(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1", "1e9", "8X", "nan", "1,5M", "8GB", "9" * 19, "٣"])
def test_bad_sizes_are_refused(text):
    with pytest.raises(UsageError):
        parse_size(text)


@given(st.integers(1, 2**50))
def test_a_printed_size_reads_back(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "rate"), [("400Gbit", 50), ("50GB", 50), ("160 Mbit/s", 0.02), ("400Gb/s", 50), ("400gbps", 50)]
)
def test_rates(text, rate):
    assert parse_rate(text) == pytest.approx(rate)


@pytest.mark.parametrize("text", ["400", "400G", "400gb", "0Gbit", "-1GB", "fast"])
def test_a_rate_needs_its_unit(text):
    with pytest.raises(UsageError):
        parse_rate(text)


PIECES = st.lists(st.sampled_from([*"0179.,-e kKMGTBbi/s", "bit", "Byte", "ps", "٣", "9" * 30]), max_size=6).map(
    "".join
)


@settings(max_examples=1000)
@given(st.sampled_from(["", "4", "1.5"]), PIECES)
def test_any_text_is_a_right_size_or_rate_or_is_refused(start, rest):
    text = start + rest
    number, prefix, unit = re.fullmatch(r"\s*([\d.]*)\s*([kKMGT]?)(.*?)\s*", text).groups()
    power = " KMGT".index(prefix.upper() or " ")
    with suppress(UsageError):
        assert parse_size(text) == int(Decimal(number) * 1024**power)
    with suppress(UsageError):
        assert parse_rate(text) == pytest.approx(float(number) * 1000**power / (1e9 if unit[0] == "B" else 8e9))


def test_bus_factors_are_those_of_nccl_tests():
    factors = {name: op.bus_factor(8) for name, op in OPS.items()}
    assert factors["all_reduce"] == 1.75
    assert {factors[name] for name in ("all_gather", "reduce_scatter", "alltoall", "gather", "scatter")} == {0.875}
    assert {factors[name] for name in ("broadcast", "reduce", "sendrecv")} == {1}


@given(st.integers(2, 64), st.integers(1, 2**36), st.floats(0, 1))
def test_uneven_shares_fill_the_array_and_none_is_empty(ranks, grains, skew):
    shares = bytes_by_group_rank(16 * ranks * grains, ranks, skew)
    assert (sum(shares), len(shares)) == (16 * ranks * grains, ranks)
    assert all(share > 0 and share % 16 == 0 for share in shares)


def test_uneven_shares_grow_with_the_group_rank():
    assert bytes_by_group_rank(16 * 63, 3, 1) == [16 * 11, 16 * 21, 16 * 31]
    assert bytes_by_group_rank(16 * 63, 3, 0) == [16 * 21] * 3


def test_a_share_is_rounded_down_to_16_bytes():
    assert OPS["all_gather"].size_for(1024, "float32", 3) == 1008
    assert OPS["all_gather"].size_for(32, "float32", 3) == 0
    assert OPS["all_reduce"].size_for(1023, "float32", 3) == 1020
    assert OPS["alltoall"].size_for(2**33, "int8", 8) == 2**33


def test_skew_moves_traffic_to_distant_ranks():
    assert bytes_by_distance(960, 4, 0) == [240] * 4
    assert bytes_by_distance(960, 4, 1) == [0, 160, 320, 480]


@given(st.integers(1, 2**28), st.integers(2, 64), st.floats(0, 1))
def test_skewed_shares_add_up(share, ranks, skew):
    shares = bytes_by_distance(16 * share * ranks, ranks, skew)
    assert sum(shares) == 16 * share * ranks
    assert min(shares) >= 0


def test_ranks_are_named_with_their_hosts():
    assert spans([0, 1, 2, 3, 8, 9, 5]) == "0-3,8,9,5"
    assert name_ranks([5, 3, 4, 7], {3: "a", 4: "b", 5: "b"}) == "rank 3 on a, ranks 4,5 on b, rank 7"


def test_only_settings_that_are_not_secrets_are_stored():
    environment = {"NCCL_IB_PKEY": "1", "NCCL_API_KEY": "hunter22", "NCCL_TOKEN": "x", "HOME": "/", "NCCL_ALGO": "Ring"}
    assert storable(environment) == {"NCCL_ALGO": "Ring", "NCCL_IB_PKEY": "1"}
    assert redact("x set to hunter22", environment) == "x set to <redacted>"
