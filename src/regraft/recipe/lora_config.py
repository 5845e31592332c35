"""The settings of a PEFT adapter that decide how it is merged, from its `adapter_config.json`."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from regraft.core.errors import RegraftError, within
from regraft.core.file_versions import versions_of, watch

# Settings that are used here, or that only say which layers have an adapter and how it was trained.
_UNDERSTOOD = frozenset(
    """alpha_pattern auto_mapping base_model_name_or_path bias ensure_weight_tying eva_config exclude_modules
    fan_in_fan_out inference_mode init_lora_weights layers_pattern layers_to_transform lora_alpha lora_bias
    lora_dropout megatron_core modules_to_save peft_type peft_version qalora_group_size r rank_pattern revision
    runtime_config target_modules task_type use_dora use_rslora""".split()
)
_STARTS_THAT_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True)
class LoraConfig:
    settings: Mapping[str, object]

    @classmethod
    def beside(cls, weights: Path) -> "LoraConfig":
        path = weights.with_name("adapter_config.json")
        if not path.is_file():
            raise RegraftError(f"{path}: no such file", "it holds the adapter's alpha and rank")
        settings = read_settings(path)
        with within(path):
            if settings.get("peft_type") != "LORA":
                raise RegraftError(f"the adapter's type is {settings.get('peft_type')}, and not LORA")
            for key, value in settings.items():
                if value and key not in _UNDERSTOOD:
                    raise RegraftError(f"an adapter with {key} cannot be merged here")
            if (start := settings.get("init_lora_weights", True)) not in _STARTS_THAT_KEEP_THE_BASE:
                raise RegraftError(
                    f"init_lora_weights={start} changes the base model, so the adapter does not fit the stored one",
                    "have PEFT save it as a plain LoRA, with path_initial_model_for_weight_conversion",
                )
        return cls(settings)

    def rank(self, module: str) -> float:
        return self._number("r", "rank_pattern", module)

    def scale(self, module: str) -> float:
        alpha, rank = self._number("lora_alpha", "alpha_pattern", module), self.rank(module)
        return alpha / (math.sqrt(rank) if self.settings.get("use_rslora") else rank)

    def _number(self, key: str, exceptions: str, module: str) -> float:
        """The first regular expression that matches the end of the module's path decides."""
        value, patterns = self.settings.get(key, 8), self.settings.get(exceptions) or {}
        if not isinstance(patterns, dict):
            raise RegraftError(f"adapter_config.json: {exceptions} is not a table")
        try:
            value = next((own for end, own in patterns.items() if re.fullmatch(rf"(.*\.)?({end})", module)), value)
        except re.error as error:
            raise RegraftError(f"adapter_config.json: a key of {exceptions} is no pattern: {error}") from None
        if not isinstance(value, int | float):
            raise RegraftError(f"adapter_config.json: {key} is {value!r}, and not a number")
        return value


def read_settings(path: Path) -> dict[str, object]:
    watch(versions_of([path]))
    try:
        settings = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise RegraftError(f"{path}: not valid JSON", str(error)) from None
    if not isinstance(settings, dict):
        raise RegraftError(f"{path}: it holds no settings")
    return settings
