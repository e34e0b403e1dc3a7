"""Keeps secrets out of a run's folder: people attach it to tickets."""

import re
from collections.abc import Mapping

_STORED = re.compile(
    r"(NCCL|TORCH_NCCL|RCCL|HCCL|TORCH_HCCL|MPICH|MPIR_CVAR|I_MPI|NVSHMEM|GLOO|UCX|FI|OFI_NCCL|SHARP|EP|HSA)_.*"
    r"|OMPI_MCA_(coll|pml|btl|mtl|osc)(_.*)?"
    r"|(CUDA|HIP|ROCR|ASCEND_RT)_VISIBLE_DEVICES|CUDA_DEVICE_(ORDER|MAX_CONNECTIONS)|CUDA_LAUNCH_BLOCKING"
    r"|SLURM_(JOB_ID|JOB_PARTITION|CLUSTER_NAME|TOPOLOGY_ADDR|TOPOLOGY_ADDR_PATTERN)"
)
_SECRET = re.compile(
    r"TOKEN(?!S)|SECRET|PASS(WORD|WD|PHRASE|\b|_)|CRED|AUTH|(?<!\bP)(?<!_P)KEY|COOKIE|JWT|WEBHOOK", re.I
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]{1,2000}(?=@)")
REDACTED = "<redacted>"
# Shorter values, such as "1", would blank out innocent text.
_SHORTEST_SECRET = 6


def suggests_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def storable(environment: Mapping[str, str]) -> dict[str, str]:
    secrets = _secrets_in(environment)
    return {
        name: _blanked(value, secrets)
        for name, value in sorted(environment.items())
        if _STORED.fullmatch(name) and not suggests_secret(name)
    }


def redact(text: str, environment: Mapping[str, str]) -> str:
    """Before any shortening, which could leave half of a secret that no longer matches."""
    return _blanked(text, _secrets_in(environment))


def _secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The longest first, since one may be part of another."""
    secrets = (value for name, value in environment.items() if len(value) >= _SHORTEST_SECRET and suggests_secret(name))
    return sorted(secrets, key=len, reverse=True)


def _blanked(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return _LOGIN_IN_URL.sub(REDACTED, text)
