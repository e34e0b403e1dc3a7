"""What DeepEP's sources assert of a call, in their own terms of bytes, warps and threads. Each gives what fails."""

SHARED_MEMORY_BYTES = 227 * 1024


def failing(**conditions):
    return [name for name, holds in conditions.items() if not holds]


def v1_normal(ranks, hidden, fp8, topk, experts, config):
    """csrc/kernels/intranode.cu and internode.cu of 1.2.1, which 2.1 keeps."""
    sms, nvl_send, nvl_receive, rdma_send, _ = config
    token_bytes, channels, nodes = hidden * (1 if fp8 else 2), sms // 2, ranks // 8
    if nodes < 2:
        return failing(
            whole_vectors=token_bytes % 32 == 0,
            half_a_token_fits=token_bytes // 2 + 8 <= 8192,
            a_thread_for_each_expert=experts // ranks <= 128,
            paired_sms=sms % 2 == 0,
        )
    forwarders = max(24 // nodes, 1)
    return failing(
        whole_warps=hidden // 8 % 32 == 0 and hidden % 8 == 0,
        dispatched_token_fits=token_bytes + fp8 * hidden // 32 + 8 * topk + 16 <= 16384,
        combined_token_fits=2 * hidden + 4 * topk + 16 <= 16384,
        a_thread_for_each_expert=experts // nodes <= 512,
        paired_sms=sms % 2 == 0,
        two_channels=channels * 2 > 3,
        notify_fits=8192 * channels <= SHARED_MEMORY_BYTES,
        even_queue=nvl_receive % nodes == 0,
        chunks_fit=nvl_receive // nodes > max(rdma_send, nvl_send),
        nvl_chunk_leaves_room=nvl_receive // nodes - forwarders >= nvl_send,
        rdma_chunk_feeds_the_warps=rdma_send >= forwarders,
    )


def v1_low_latency(experts, device_sms):
    """csrc/kernels/internode_ll.cu."""
    warp_groups = -(-experts // device_sms)
    return failing(barriers_suffice=warp_groups < 15, two_blocks=-(-experts // warp_groups) > 1)


def v2_hybrid(domains, domain_ranks, experts, sms):
    """impls/hybrid_dispatch.cuh and common/comm.cuh of 2.1."""
    return failing(
        a_lane_for_each_domain=domains <= 32,
        a_bit_for_each_peer=domain_ranks <= 64,
        notify_threads_suffice=domain_ranks + experts // (domains * domain_ranks) <= 128,
        two_sms_for_the_barrier=sms >= 2,
    )
