"""The MC2 operators. torch's dispatcher holds each call to its registered schema, and torch-npu's own shape function
checks it and sizes its results. The limits are written here a second time, from torch-npu's documentation."""

import ast
import math
import os
import re
import types
import zipfile
from functools import cache

import torch
import torch.distributed as dist

from support.simulated_ascend import SCHEMAS, torch_npu_wheel
from support.simulated_stream import stream
from torch_npu import npu
from torch_npu.distributed import gloo, groups, kernel

RELEASE = os.environ.get("SIMULATED_TORCH_NPU_RELEASE", "latest")
VERSION = {"7.1": "2.6.0", "7.2": "2.8.0", "7.3": "2.7.1.post2", "latest": "2.13.0"}[RELEASE]
# The parameters of the latest schemas that came after a release. group_sizes came with all that follow it.
_AFTER_7_3 = r"(x|y|scales)_dtype|group_sizes(=[^,)]+, [^=]+)+"
_AFTER_7_2 = f"{_AFTER_7_3}|performance_info"
_AFTER_7_1 = rf"{_AFTER_7_2}|comm_(alg|mode)|elastic_info|ori_x|(zero|copy|const)_expert_\w+|x\d_scale|output_dtype"
_ABSENT = {"7.1": _AFTER_7_1, "7.2": _AFTER_7_2, "7.3": _AFTER_7_3}.get(RELEASE)
_ON_A2 = npu.MODEL.startswith("Ascend910B")
_library = torch.library.Library("npu", "DEF")
_open_dispatches = {}  # by communicator


def operator(name):
    return lambda *arguments, **options: _registered(name)(*arguments, **options)


@cache
def _registered(name):
    (schema,) = (line for line in SCHEMAS.read_text().splitlines() if line.startswith(f"{name}("))
    _library.define(re.sub(rf", \S+ ({_ABSENT})=[^,)]+", "", schema) if _ABSENT else schema)
    parameters = getattr(torch.ops.npu, name).default._schema.arguments

    def run(*arguments, **options):
        given = {each.name: each.default_value for each in parameters}
        given |= dict(zip(given, arguments, strict=False)) | options | {"v2": name.endswith("_v2")}
        shapes = _shape_functions()[name](*map(_meta, arguments), **{key: _meta(each) for key, each in options.items()})
        # What the operator does not write holds rubbish.
        results = [
            torch.full(each.shape, 77, dtype=each.dtype) for each in (shapes if isinstance(shapes, tuple) else [shapes])
        ]
        with kernel(results[0].nbytes // 4):
            if stream.capture is None:
                OPERATORS[name](types.SimpleNamespace(**given), *results)
        if os.environ.get("SIMULATED_FAULTY") == name:
            results[0] = results[0].roll(1, 0)
        return tuple(results) if len(results) > 1 else results[0]

    _library.impl(name, run, "CPU")
    return getattr(torch.ops.npu, name)


def _meta(value):
    return value.to("meta") if isinstance(value, torch.Tensor) else value


@cache
def _shape_functions():
    """The module needs CANN to import, so only these functions and their helpers are compiled."""
    with zipfile.ZipFile(torch_npu_wheel()) as wheel:
        source = wheel.read("torch_npu/op_plugin/meta/_meta_registrations.py").decode()
    found = {}
    scope = {"torch": torch, "math": math, "m": None, "_ASCEND950_SOC_VERSION": 260}
    scope |= {
        "get_soc_version": lambda: 222 if _ON_A2 else 250,
        "ops_error": str,
        "ErrCode": types.SimpleNamespace(VALUE=0),
    }
    scope["impl"] = lambda library, name: lambda function: found.setdefault(name, function)
    wanted = [
        node
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef)
        and (
            node.name.startswith("get_dispatch_")
            or any(repr(name) in ast.unparse(event) for event in node.decorator_list for name in OPERATORS)
        )
    ]
    exec(compile(ast.Module(wanted, []), "_meta_registrations.py", "exec"), scope)
    return found


def _matmul_group(left, call, sharded):
    group = groups[call.hcom]
    assert left.dtype == call.x2.dtype and left.dtype in (torch.float16, torch.bfloat16)
    assert group.size() in ((2, 4, 8) if _ON_A2 else (2, 4, 8, 16, 32))
    assert (call.world_size == group.size() and 256 <= left.shape[1] < 65535) if sharded else _ON_A2
    return group


def _matmul_all_reduce(call, result):
    gloo.all_reduce(result.copy_(call.x1 @ call.x2), group=_matmul_group(call.x1, call, sharded=False))


def _all_gather_matmul(call, result, gathered):
    gloo.all_gather_single(gathered, call.input, group=_matmul_group(call.input, call, sharded=True))
    result.copy_(gathered @ call.x2)


def _matmul_reduce_scatter(call, result):
    assert len(call.input) % call.world_size == 0
    gloo.reduce_scatter_single(result, call.input @ call.x2, group=_matmul_group(call.input, call, sharded=True))


def _expert_group(call, hidden):
    group, v2 = groups[call.group_ep], call.v2
    ranks, experts, (tokens, topk) = group.size(), call.moe_expert_num, call.expert_ids.shape
    assert group is not dist.group.WORLD, "the communicator carries other ops"
    assert (call.ep_world_size, call.ep_rank_id) == (ranks, group.rank())
    assert call.expert_ids.dtype == torch.int32 and 0 <= call.expert_ids.min() <= call.expert_ids.max() < experts
    assert experts % ranks == 0 and call.global_bs % ranks == 0 and 0 < tokens <= call.global_bs // ranks
    first_limits, route = not v2 or RELEASE == "7.1", getattr(call, "comm_alg", "")
    assert experts <= (512 if first_limits else 1024)
    if _ON_A2:
        if v2 and RELEASE == "latest":
            assert ranks in (*range(2, 9), 16, 32, 64, 128, 256)
        else:
            assert ranks in ((16, 32, 64) if first_limits else (16, 32, 64, 128, 256)) and experts // ranks <= 24
        assert hidden % 32 == 0 and hidden <= 7168 and tokens <= 256 and topk <= 16
        switches = os.environ.get("HCCL_INTRA_PCIE_ENABLE"), os.environ.get("HCCL_INTRA_ROCE_ENABLE")
        assert route == "fullmesh" or (not route and switches != ("1", "0")), "the hierarchical route is not simulated"
        needed = 2 * (call.global_bs * min(experts // ranks, topk) * hidden * 2 + 2**21)
        assert int(os.environ.get("HCCL_BUFFSIZE", 200)) * 2**20 >= needed, "HCCL_BUFFSIZE is too small"
    elif v2:
        most_ranks, most_hidden = (384, 7168) if first_limits else (768, 8192)
        assert ranks <= most_ranks and 1024 <= hidden <= most_hidden and tokens <= 512 and topk <= 16 and not route
    else:
        assert ranks in (8, 16, 32, 64, 128, 144, 256, 288) and hidden == 7168 and tokens <= 512 and topk <= 8
    return group


def _exchange(rows, sent, received, group):
    arrived = rows.new_empty((sum(received), *rows.shape[1:]))
    gloo.all_to_all_single(arrived, rows.contiguous(), received, sent, group=group)
    return arrived


def _dispatch(call, rows, scales, origins, counts, received_counts, tp_counts, row_weights):
    group = _expert_group(call, call.x.shape[1])
    assert call.group_ep not in _open_dispatches, "dispatch and combine must be used in pairs"
    assert call.x.dtype in (torch.float16, torch.bfloat16) and (call.expert_scales is not None) == _ON_A2
    ranks, local = group.size(), len(counts)
    experts, order = call.expert_ids.flatten().long().sort(stable=True)
    sent = torch.bincount(experts // local, minlength=ranks)
    sent, received = sent.tolist(), _exchange(sent, [1] * ranks, [1] * ranks, group).tolist()
    mine, packing = _exchange(experts % local, sent, received, group).sort(stable=True)
    rows[: len(mine)] = _exchange(call.x[order // call.expert_ids.shape[1]], sent, received, group)[packing]
    counts.copy_(torch.bincount(mine, minlength=local))
    if call.expert_token_nums_type == 0:
        counts.cumsum_(0)
    _open_dispatches[call.group_ep] = order, packing, sent, received, len(rows), (origins, received_counts, row_weights)


def _combine(call, result):
    group = _expert_group(call, call.expand_x.shape[1])
    assert call.group_ep in _open_dispatches, "dispatch and combine must be used in pairs"
    order, packing, sent, received, rows, handed_on = _open_dispatches.pop(call.group_ep)
    origins = call.assist_info_for_combine if call.v2 else call.expand_idx
    for given, due in zip((origins, call.ep_send_counts, call.expand_scales), handed_on, strict=True):
        assert given.data_ptr() == due.data_ptr() if len(due) else given is None, "not what the dispatch returned"
    assert len(call.expand_x) == rows and call.expert_scales.dtype == torch.float32
    returned = _exchange(call.expand_x[packing.argsort()], received, sent, group)[order.argsort()]
    result.copy_((returned.view(*call.expert_ids.shape, -1) * call.expert_scales[:, :, None]).sum(1))


OPERATORS = {
    "npu_mm_all_reduce_base": _matmul_all_reduce,
    "npu_all_gather_base_mm": _all_gather_matmul,
    "npu_mm_reduce_scatter_base": _matmul_reduce_scatter,
    **{f"npu_moe_distribute_dispatch{form}": _dispatch for form in ("", "_v2")},
    **{f"npu_moe_distribute_combine{form}": _combine for form in ("", "_v2")},
}
