"""RCCL, on AMD GPUs. It has NCCL's calls, settings and log."""

from dataclasses import replace

from collbench.backends import discovery, nccl
from collbench.backends.discovery import OR_CPU, DeviceProbe, visibility
from collbench.core.cases import Case

_VISIBILITY = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def _probe() -> DeviceProbe:
    import torch

    cause = f"torch {torch.__version__} was built without ROCm"
    if torch.version.hip:
        try:
            # Until HIP has started, torch guesses the count from the variables.
            torch.cuda.init()
            if not torch.distributed.is_nccl_available():
                return DeviceProbe(torch.cuda.device_count(), f"torch {torch.__version__} was built without RCCL")
            return DeviceProbe(torch.cuda.device_count())
        except RuntimeError as error:
            cause = str(error).splitlines()[0].rstrip(".") + "".join(map(visibility, _VISIBILITY))
    if not discovery.amd_gpu_is_present():
        return DeviceProbe(0, f"RCCL needs an AMD GPU, and there is none. {OR_CPU}")
    return DeviceProbe(0, f"an AMD GPU is present but unusable: {cause}. {OR_CPU}")


def _skip_reason(case: Case, mode: str) -> str | None:
    if case.redop and (case.dtype or "").startswith("float8"):
        return f"RCCL reduces FP8 in the GPU's own format, which on MI300 is not {case.dtype}"
    return None


BACKENDS = [
    replace(
        nccl.BACKENDS[0],
        name="rccl",
        adapter=f"{__name__}.adapter:Rccl",
        probe=_probe,
        skip_reason=_skip_reason,
        auto_place=2,
        is_present=lambda: discovery.amd_gpu_is_present(),
        can_share_device=False,
        through_nics={},
        gpu_rdma_dispatchers=(),
    )
]
