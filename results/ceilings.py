"""The bus bandwidth that the links allow, with one NIC for each rank and a free path inside a node."""

_THROUGH_EVERY_NIC_ONCE = ("all_reduce", "all_gather", "reduce_scatter")


def ceiling_gb_per_s(op: str, ranks: int, nodes: int, link_gb_per_s: float) -> float | None:
    """None inside one node, and for an op whose traffic depends on its data."""
    if nodes < 2:
        return None
    on_a_node = ranks / nodes
    if op in _THROUGH_EVERY_NIC_ONCE:
        return link_gb_per_s * (ranks - 1) / (nodes - 1)
    if op in ("alltoall", "gather", "scatter"):
        return link_gb_per_s * (ranks - 1) / (ranks - on_a_node)
    if op in ("broadcast", "reduce"):
        return link_gb_per_s * on_a_node
    return link_gb_per_s if op == "sendrecv" else None
