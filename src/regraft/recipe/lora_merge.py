"""A model with a PEFT LoRA adapter added to its weights.

Give the adapter as --source adapter=FOLDER. Alpha and rank come from the adapter_config.json beside its weights, with
rank_pattern, alpha_pattern and use_rslora. Dense layers, convolutions and embeddings are merged, with DoRA's magnitudes
and lora_bias. A tensor that the adapter saved whole, such as a new head, replaces the model's.

Refused are a quantised model, a weight that the model shares between two layers, and an adapter with a setting that
changes what it means, such as PiSSA's start or layer_replication.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from regraft.core.errors import RegraftError, nearest, some, within
from regraft.core.source import Source
from regraft.core.tensor import Tensor, located
from regraft.core.text import shape_text
from regraft.core.transforms import Compute, WeightNorm, rounding
from regraft.recipe.lora_config import LoraConfig, read_settings
from regraft.recipe.parser import CodeRecipe, Setting
from regraft.recipe.plan import Entry, Plan
from regraft.recipe.quantised import scales_of

_WRAPPER = "adapter:base_model.model."
_PART = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector|B\.bias)(\.weight)?")
_KINDS = ({"A", "B"}, {"embedding_A", "embedding_B"})


def port(source: Source, plan: Plan, strength: float, transposed: str) -> None:
    with within("lora-merge"):
        if scaled := scales_of(source.weights):
            raise RegraftError("the model is quantised: merge into its float weights", *some(scaled))
        config = LoraConfig.beside(plan.others["adapter"].files[0])
        modules, whole = _read_adapter(plan)
        merger = _Merger(source, plan, config, strength, _model_names(source, [*modules], [*whole]))
        merger.replace(whole)
        stored_transposed = merger.is_transposed(modules) if transposed == "config" else transposed == "true"
        for module, parts in modules.items():
            with within(module):
                merger.merge(module, parts, stored_transposed)


def _read_adapter(plan: Plan) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    """The low-rank parts of each module by role, and the tensors that were saved whole by their names in the model."""
    modules: dict[str, dict[str, str]] = defaultdict(dict)
    whole = {}
    for name in filter(plan.prefix_of, plan.source):
        path = name.removeprefix(_WRAPPER)
        if found := _PART.fullmatch(path):
            modules[found[1]][found[2]] = name
        elif path != name and "lora_" not in path:
            whole[path.replace(".base_layer.", ".")] = name
        else:
            raise RegraftError(f"{name} is not a tensor of a LoRA adapter as PEFT saves it")
    if not modules:
        raise RegraftError("the adapter has no lora_A and lora_B")
    return modules, whole


def _model_names(source: Source, modules: list[str], whole: list[str]) -> dict[str, str]:
    """The model's name for each path in the adapter. One of the two may lack the other's first word, as `transformer.`
    is missing from GPT-2's file."""
    stored = list(source.weights.without_bookkeeping())
    weights = {f"{module}.weight" for module in modules}
    readings = [{name: name for name in stored}]
    readings += [{f"{word}.{name}": name for name in stored} for word in {path.split(".")[0] for path in weights}]
    for word in {name.split(".")[0] for name in stored}:
        readings.append({name.removeprefix(f"{word}."): name for name in stored})
    fitting = [names for names in readings if weights <= names.keys() | whole]
    if not fitting:
        gaps = [sorted(weights - names.keys()) for names in readings]
        missing = min(gaps, key=len)
        raise RegraftError(
            "the model lacks weights that the adapter changes", *some(missing), nearest(missing[0], stored)
        )
    if fitting[0] is not readings[0] and len(fitting) > 1:
        raise RegraftError("the adapter fits several parts of the model", "choose one with `regraft convert --keep`")
    return fitting[0]


@dataclass(frozen=True)
class _Merger:
    source: Source
    plan: Plan
    config: LoraConfig
    strength: float
    names: dict[str, str]

    def replace(self, whole: Mapping[str, str]) -> None:
        """Start from the model, with the tensors that the adapter saved whole."""
        plan = self.plan
        is_new = not whole.keys() <= self.names.keys()
        for path, name in self.names.items():
            plan.copy(name)
            if is_new and path.endswith(name) and name in plan.entries:  # A new head needs the model's full names.
                plan.entries[path] = plan.entries.pop(name)
                self.names[path] = path
        for path, name in whole.items():
            target = self.names.setdefault(path, path)
            old = plan.entries.get(target)
            plan.dropped.update(old.sources if old else ())
            plan.entries[target] = Entry(plan.source[name], (name,), nesting=old.nesting if old else None)
            self._refuse_tied(target, whole)
            if old and self._is_shared_table(old.tensor) and not self._saves_both_ends(whole, old.tensor):
                raise RegraftError(
                    f"the model's head shares the table {target}, and the adapter has trained only one of the two",
                    'merge into a copy that stores the head apart, with "tie_word_embeddings": false in its config',
                )

    def _saves_both_ends(self, whole: Mapping[str, str], table: Tensor) -> bool:
        return sum(self.plan.source[name].shape == table.shape for name in whole.values()) > 1

    def is_transposed(self, modules: Mapping[str, Mapping[str, str]]) -> bool | None:
        """Whether square matrices are stored as (in, out). None if other matrices contradict the adapter's setting,
        which PEFT takes from the last layer of a model that has both kinds."""
        setting = bool(self.config.settings.get("fan_in_fan_out"))
        for module, parts in modules.items():
            if parts.keys() >= _KINDS[0] and (weight := self._entry(f"{module}.weight").tensor).ndim == 2:
                rows, columns = weight.shape
                if rows != columns and (self.plan.source[parts["A"]].shape[-1:] == (rows,)) != setting:
                    return None
        return setting

    def merge(self, module: str, parts: Mapping[str, str], transposed: bool | None) -> None:
        kind = parts.keys() - {"magnitude_vector", "B.bias"}
        if kind not in _KINDS:
            raise RegraftError(f"the adapter has {', '.join(sorted(parts.values()))}, which is not one pair of factors")
        down, up = (self.plan.source[parts[role]] for role in sorted(kind))
        if down.ndim < 2 or down.shape[0] != self.config.rank(module) or not down.shape[0]:
            raise RegraftError(f"lora_A is {shape_text(down.shape)}, and the config's rank {self.config.rank(module)}")
        scale, weight = self.config.scale(module) * self.strength, self._entry(f"{module}.weight").tensor
        self._refuse_tied(self.names[f"{module}.weight"], {})
        if kind == _KINDS[1] and self._is_shared_table(weight):
            raise RegraftError("the model's head shares this table, and the adapter changes only the embedding")
        transposed = kind == _KINDS[1] or _is_transposed(weight, down, transposed)
        merged = _with_update(weight, down, up, scale, transposed)
        if magnitudes := parts.get("magnitude_vector"):
            if self.strength != 1:
                raise RegraftError("a DoRA adapter has no other strength than 1")
            shape = [1] * weight.ndim
            shape[transposed] = weight.shape[transposed]
            if (lengths := self.plan.source[magnitudes]).size != shape[transposed]:
                raise RegraftError(f"{shape_text(lengths.shape)} magnitudes do not fit {shape_text(weight.shape)}")
            merged = WeightNorm().apply([merged, lengths.reshape(shape)])
        self._change(f"{module}.weight", merged, [name for role, name in parts.items() if role != "B.bias"], scale)
        if bias := parts.get("B.bias"):
            tensors = [self._entry(f"{module}.bias").tensor, self.plan.source[bias]]
            self._change(f"{module}.bias", Compute("a + s * b", s=scale).apply(tensors), [bias], scale)

    def _entry(self, path: str) -> Entry:
        if (entry := self.plan.entries.get(self.names.get(path, path))) is None:
            raise RegraftError(f"the adapter changes {path}, which is missing or dropped")
        return entry

    def _change(self, path: str, tensor: Tensor, parts: list[str], scale: float) -> None:
        old, name = self._entry(path), self.names[path]
        tensor = located(tensor, name, rounding.Overflow)
        self.plan.entries[name] = Entry(tensor, (*old.sources, *parts), f"LoRA, scale {scale:g}", nesting=old.nesting)

    def _refuse_tied(self, name: str, replaced: Mapping[str, str]) -> None:
        """Loading leaves tied tensors with one value, so a change to one alone would be lost, or reach the others."""
        for group in self.source.weights.ties:
            if name in group and not replaced.keys() >= set(group):
                raise RegraftError(f"{' and '.join(group)} are one tensor, and the adapter changes only {name}")

    def _is_shared_table(self, weight: Tensor) -> bool:
        """safetensors holds a tied table once, so only the model's config tells that its head reads the table too."""
        path = self.source.files[0].with_name("config.json")
        settings = read_settings(path) if path.is_file() else {}
        has_head = re.search("LM|Generation", str(settings.get("architectures")))
        is_table = weight.ndim == 2 and settings.get("vocab_size") == weight.shape[0]
        return bool(has_head and is_table and settings.get("tie_word_embeddings", True))


def _is_transposed(weight: Tensor, down: Tensor, if_square: bool | None) -> bool:
    if weight.ndim != 2:
        return False
    if weight.shape[0] != weight.shape[1]:
        return weight.shape[0] == down.shape[1]
    if if_square is None:
        raise RegraftError(
            "its weight is square, and the model stores matrices both ways round",
            "add --set transposed=true if it is (in, out), as in GPT-2's Conv1D, or else --set transposed=false",
        )
    return if_square


def _with_update(weight: Tensor, down: Tensor, up: Tensor, scale: float, transposed: bool) -> Tensor:
    """A convolution's second factor has a kernel of ones in size, so it is a matrix too."""
    shape = (*up.shape[:1], *down.shape[1:])
    if up.ndim < 2 or up.size != up.shape[0] * down.shape[0] or weight.shape != (shape[::-1] if transposed else shape):
        factors = f"{shape_text(up.shape)} and {shape_text(down.shape)}"
        raise RegraftError(f"the factors {factors} do not make the weight's shape {shape_text(weight.shape)}")
    formula = "a + (s * b @ c).T" if transposed else "a + s * b @ c"
    return Compute(formula, s=scale).apply([weight, up.reshape((up.shape[0], down.shape[0])), down])


RECIPE = CodeRecipe(
    port,
    sources=("adapter",),
    settings={
        "strength": Setting(1.0, (), "multiplies what the adapter adds"),
        "transposed": Setting("config", ("config", "true", "false"), "whether square matrices are stored as (in, out)"),
    },
)
