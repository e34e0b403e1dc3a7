"""A MoE model's shape, from a preset or a Hugging Face config.json."""

import json
import os
from pathlib import Path

from collbench.core.errors import UsageError
from collbench.core.files import read_limited

Model = dict[str, int]

# Published figures only.
PRESETS: dict[str, Model] = {
    "deepseek-v2": {"hidden": 5120, "experts": 160, "topk": 6, "expert_groups": 8, "top_groups": 3},
    "deepseek-v3": {"hidden": 7168, "experts": 256, "topk": 8, "expert_groups": 8, "top_groups": 4},
    "deepseek-v4-flash": {"hidden": 4096, "experts": 256, "topk": 6},
}
_KEYS = {
    "hidden": ("hidden_size",),
    "experts": ("n_routed_experts", "num_experts", "num_local_experts"),  # DeepSeek, Qwen, Mixtral
    "topk": ("num_experts_per_tok",),
}
_LARGEST_CONFIG_BYTES = 16 * 2**20


def read_model(name: str) -> Model:
    if name.lower() in PRESETS:
        return PRESETS[name.lower()]
    path = Path(name) / "config.json" if os.path.isdir(name) else Path(name)  # noqa: PTH112 - never raises
    if not os.path.lexists(path):
        raise UsageError(f"{name} is not one of {', '.join(PRESETS)}, and there is no file {path}")
    try:
        config = json.loads(read_limited(path, _LARGEST_CONFIG_BYTES, "a config.json"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from error
    # A model that also sees or hears keeps its language model's shape one level down.
    if isinstance(config, dict) and isinstance(config.get("text_config"), dict):
        config = config["text_config"]
    if not isinstance(config, dict):
        raise UsageError(f"{path} is not a model's config.json")

    def number(*keys: str) -> int:
        key = next((key for key in keys if config.get(key) is not None), None)
        if key is None:
            raise UsageError(f"{path} has no {' or '.join(keys)}: is it a mixture of experts?")
        if type(config[key]) is not int or config[key] < 1:
            raise UsageError(f"{path}: {key} must be a positive whole number, not {config[key]!r}")
        return int(config[key])

    model = {field: number(*keys) for field, keys in _KEYS.items()}
    limited = config.get("n_group") and config.get("topk_group") and config.get("topk_method") != "greedy"
    if limited and number("topk_group") < number("n_group"):
        model |= {"expert_groups": number("n_group"), "top_groups": number("topk_group")}
    return model
