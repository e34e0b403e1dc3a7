from collbench.core.ops import OPS


def test_ceilings_are_those_of_eight_400_gbit_nics_on_a_node():
    ceilings = [[round(OPS[op].ceiling_gb_per_s(8 * n, n, 50)) for n in (2, 4, 8)] for op in ("all_reduce", "alltoall")]
    assert ceilings == [[750, 517, 450], [94, 65, 56]]
    assert (OPS["all_reduce"].ceiling_gb_per_s(4, 4, 50), OPS["all_reduce"].ceiling_gb_per_s(8, 1, 50)) == (50, None)
