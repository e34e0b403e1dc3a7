"""Roughly what a case takes of a GPU's memory: DeepEP's own buffer, and the tensors that its calls return."""

from collbench.backends.deepep.rules import (
    V1_NVL_QUEUE,
    V1_RANKS_PER_NODE,
    V1_RDMA_QUEUE,
    V1_USUAL_SMS,
    v2_relay_domain,
)
from collbench.backends.shape_rules import COPIES_OF_A_ROW, Situation

_V1_TUNED_NVL_QUEUE = 288  # up to 64 ranks
_V1_ROW_EXTRA_BYTES = 2072  # room for the most scales and experts that a token could have
_V2_MOST_CHANNELS = 1280
# A kept delivery, the experts' outputs, and the next delivery.
_COPIES_OF_A_DELIVERY = 3


def v1_bytes(at: Situation) -> int:
    shape = at.shape
    if shape.low_latency:  # two buffers to send and two to receive, each with every token for every expert
        room = shape.tokens * shape.slots
        return at.bytes_of(4 * room) + _tensor_bytes(at, room)
    tuned = at.ranks <= 64 and not (shape.nvl_chunk or shape.rdma_chunk)
    rows = min(at.ranks, V1_RANKS_PER_NODE) * (_V1_TUNED_NVL_QUEUE if tuned else V1_NVL_QUEUE)
    if at.ranks > V1_RANKS_PER_NODE:
        rows += 2 * V1_RDMA_QUEUE * at.ranks // V1_RANKS_PER_NODE
    channels = (shape.sms or V1_USUAL_SMS) // 2
    return channels * rows * (at.bytes_of(1) + _V1_ROW_EXTRA_BYTES) + _tensor_bytes(at, at.received_rows)


def v2_bytes(at: Situation) -> int:
    shape = at.shape
    rows = room = shape.tokens * at.ranks
    if domain := v2_relay_domain(at):
        domains = at.ranks // domain
        rows += domains * (shape.tokens + _V2_MOST_CHANNELS) + shape.tokens * min(domains, shape.topk)
    elif len(set(at.nvlink_domains)) > 1:
        rows += at.received_rows
    # A dispatch that does not wait for its counts returns room for every rank's tokens.
    return at.bytes_of(rows) + _tensor_bytes(at, room if shape.low_latency else at.received_rows)


def _tensor_bytes(at: Situation, delivered_rows: int) -> int:
    return at.bytes_of(_COPIES_OF_A_DELIVERY * delivered_rows + COPIES_OF_A_ROW * at.shape.tokens)
