"""Turn a model's calls into nodes, and name their results.

A result has its layer's name, with `:1` for a second result and `#2` for a second call. Inside a nested model or a
wrapper, the name follows that of the outer layer and a slash.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from regraft.core.dataflow import Ref
from regraft.core.errors import RegraftError, nearest
from regraft.core.request import TensorSpec
from regraft.formats.keras.lowering.masks import COMPUTE_MASK, Masks
from regraft.formats.keras.lowering.steps import Step, Steps
from regraft.formats.keras.reading.network import Json, KerasNetwork, Layer, LayerGraph, Output, leaves, mapped
from regraft.formats.keras.reading.values import spec_of

Results = dict[tuple[str, int], list[Ref]]  # of each call of each layer of one model


class Flow(Steps):
    """The steps of a whole model, as one version of Keras runs it.

    second_names  other names for tensors: the keys of a dict of inputs or outputs, and the masks.
    specs         the types that Keras 3 records for the tensors between layers.
    """

    def __init__(self, network: KerasNetwork, plugins: Collection[str]) -> None:
        super().__init__()
        graph = network.model.graph
        assert graph is not None
        self._version, self._plugins = network.version, plugins
        self._masks = Masks(self, network.version, plugins)
        self.names: dict[str, Ref] = {}
        self.specs: dict[Ref, TensorSpec] = {}
        self.inputs = {Ref(x.layer): input_spec(_layer_of(graph, x)) for x in leaves(graph.inputs, Output)}
        outputs = self._run(graph, list(self.inputs), "", False)
        self.outputs = leaves(outputs, Ref)
        self.names = dict(sorted(self.names.items(), key=lambda item: item[0].count("/")))  # an outer name is shown
        self.second_names = {name: Ref(name) for name, node in self.nodes.items() if node.op.endswith(COMPUTE_MASK)}
        for ends in (mapped(graph.inputs, Output, lambda x: Ref(x.layer)), outputs):
            if isinstance(ends, dict):
                self.second_names |= {key: ref for key, ref in ends.items() if isinstance(ref, Ref)}

    def _run(self, graph: LayerGraph, inputs: list[Ref], scope: str, training: bool) -> Json:
        """Add a model's calls. It returns the outputs, in their nesting."""
        results: Results = {(x.layer, 0): [ref] for x, ref in zip(leaves(graph.inputs, Output), inputs, strict=True)}
        self.names |= {} if scope else {ref.node: ref for ref in inputs}

        def resolve(output: Output) -> Ref:
            ref = _result(graph, results, output)
            if not scope:
                self.specs.setdefault(ref, output.spec)
            if output.slot and ref.slot == output.slot:
                self.names.setdefault(str(ref), ref)
            return ref

        for layer, index in _in_order(graph, results):
            name = scope + layer.name + (f"#{index + 1}" if index else "")
            args, kwargs = mapped([layer.calls[index].args, layer.calls[index].kwargs], Output, resolve)
            made = results[layer.name, index] = self._call(name, Step(layer, (name, layer.op), args, kwargs), training)
            for slot, ref in enumerate(made):
                self.names[f"{name}:{slot}" if slot else name] = ref
        return mapped(graph.outputs, Output, resolve)

    def _call(self, name: str, step: Step, training: bool) -> list[Ref]:
        layer = step.layer
        if not layer.is_function:
            said = step.kwargs.get("training")
            kwargs = {key: value for key, value in step.kwargs.items() if key != "training"}
            step = replace(step, kwargs=kwargs, training=training if said is None else bool(said))
        op = layer.name if layer.name in self._plugins else layer.op
        if op not in self._plugins:
            if layer.graph:
                return self._nested(name, step, layer.graph)
            if op == "SpectralNormalization" and "layer" in layer.parts and not step.training:
                return self._call(name, replace(step, layer=layer.parts["layer"]), False)
            if op == "TimeDistributed" and "layer" in layer.parts:
                return self._time_distributed(name, step)
        given = self._masks.given(step)
        step = self._masks.with_masks(op, step, given)
        node = self.add(name, op, step).node
        results = [Ref(node, slot) for slot in range(_result_count(step))]
        self._masks.follow(op, step, given, results)
        return results

    def _nested(self, name: str, step: Step, graph: LayerGraph) -> list[Ref]:
        wanted = leaves(graph.inputs, Output)
        given = step.args[0] if step.args else step.kwargs.get("inputs")
        if isinstance(given, dict):
            keys = sorted(graph.inputs) if isinstance(graph.inputs, dict) else [x.layer for x in wanted]
            given = [given[key] for key in keys] if given.keys() >= set(keys) else given
        refs, masks = leaves(given, Ref), step.kwargs.get("mask")
        if len(refs) != len(wanted):
            raise RegraftError(f"{name} takes {len(wanted)} inputs, and is called with {len(refs)}")
        masks = masks if isinstance(masks, list) else [masks]
        inputs = []
        for at, (ref, x) in enumerate(zip(refs, wanted, strict=True)):
            entry = Step(_layer_of(graph, x), step.stamp, (ref,))
            inputs.append(self.add(f"{name}/{x.layer}", "InputLayer", entry, added=True))
            if mask := (masks[at] if at < len(masks) else None) or self.masks.get(ref):
                self.masks[inputs[-1]] = mask
        return leaves(self._run(graph, inputs, f"{name}/", step.training), Ref)

    def _time_distributed(self, name: str, step: Step) -> list[Ref]:
        """Time is folded into the batch around the inner layer. A Dense works on the last axis anyway."""
        inner, mask = step.layer.parts["layer"], self._masks.given(step)
        outer, first = replace(step, stamp=(name, inner.op), kwargs={}), leaves(step.args, Ref)[0]

        def reshaped(action: str, *refs: Ref) -> Ref:
            return self.add(f"{name}/{action}", f"TimeDistributed.{action}", replace(outer, args=refs), added=True)

        if inner.op == "Dense":
            results = self._call(name, replace(outer, layer=inner), step.training)
            computed = None
        else:
            folded = mapped(step.args, Ref, lambda ref: reshaped("fold", ref))
            if isinstance(mask, Ref) and self._version.since(2, 2):
                self.masks[leaves(folded, Ref)[0]] = reshaped("fold", mask)
            made = self._call(f"{name}/{inner.name}", replace(outer, layer=inner, args=folded), step.training)
            results, computed = [reshaped("unfold", ref, first) for ref in made], self.masks.get(made[0])
        if self._version.since(2, 2) and not self._version.since(3) and inner.op != "Dense":
            if computed:
                mask = reshaped("unfold", computed, first)
            elif isinstance(mask, Ref):
                each_step = replace(outer, args=(None,), mask=mask)
                mask = self.add(f"{name}/mask", f"TimeDistributed{COMPUTE_MASK}", each_step, added=True)
        self.masks.pop(results[0], None)
        if isinstance(mask, Ref) and not self._version.since(3, 16):
            self.masks[results[0]] = mask
        return results


def flow_of(network: KerasNetwork, plugins: Collection[str]) -> tuple[Flow, set[str]]:
    """Also the nodes that would be given other masks by another version that may have written the file."""
    flows = (Flow(replace(network, version=version), plugins) for version in network.version.candidates())
    flow, doubtful = next(flows), set()
    if any(node.op.endswith(COMPUTE_MASK) for node in flow.nodes.values()) or any(map(_masks_of, flow.steps.values())):
        for other in flows:
            masks = {name: _masks_of(step) for name, step in other.steps.items()}
            doubtful |= {name for name, step in flow.steps.items() if masks.get(name) != _masks_of(step)}
    return flow, doubtful


def _masks_of(step: Step) -> dict[str, Json]:
    masks = {key: value for key, value in step.kwargs.items() if key.endswith("_mask")} | {"mask": step.mask}
    return {key: value for key, value in masks.items() if leaves(value, Ref)}


def input_spec(layer: Layer) -> TensorSpec:
    config = layer.config
    shape = config.get("batch_input_shape") or config.get("batch_shape")
    try:
        return spec_of(shape, config.get("input_dtype") or config.get("dtype"))
    except (RegraftError, TypeError, AttributeError):
        raise RegraftError(f"the input {layer.name} has no valid shape and dtype") from None


def _layer_of(graph: LayerGraph, output: Output) -> Layer:
    if output.layer not in graph.layers:
        raise RegraftError(f"its config reads {output.layer}, which is no layer", nearest(output.layer, graph.layers))
    return graph.layers[output.layer]


def _key(graph: LayerGraph, output: Output) -> tuple[str, int]:
    """Early Keras 3 also counts the calls that other models make."""
    return output.layer, output.call if len(_layer_of(graph, output).calls) > 1 else 0


def _result(graph: LayerGraph, results: Results, output: Output) -> Ref:
    made = results.get(_key(graph, output))
    if not made or output.slot < 0 or (output.slot >= len(made) and graph.layers[output.layer].graph):
        raise RegraftError(f"its config reads a result of {output.layer} that nothing makes")
    return made[output.slot] if output.slot < len(made) else Ref(made[0].node, output.slot)


def _in_order(graph: LayerGraph, done: Mapping[tuple[str, int], object]) -> Iterator[tuple[Layer, int]]:
    """The calls as they are listed, but each after those that it reads. The caller adds each to `done`."""
    pending = [(name, at) for name, layer in graph.layers.items() for at in range(len(layer.calls))][::-1]
    entered = set()
    while pending:
        name, index = key = pending[-1]
        calls = _layer_of(graph, Output(name)).calls
        if key in done or not 0 <= index < len(calls):
            pending.pop()
            continue
        read = (_key(graph, x) for x in leaves([calls[index].args, calls[index].kwargs], Output))
        waiting = [other for other in read if other not in done]
        if waiting and key not in entered:
            entered.add(key)
            pending += waiting[::-1]
        else:
            yield graph.layers[name], pending.pop()[1]


def _result_count(step: Step) -> int:
    """As far as the config tells."""
    layer = step.layer
    if layer.op == "Bidirectional" and "layer" in layer.parts:
        states = _result_count(replace(step, layer=layer.parts["layer"])) - 1
        return 1 + (layer.config.get("merge_mode", "concat") is None) + 2 * states
    if layer.config.get("return_state") and not layer.is_custom:
        return 1 + sum(2 if "LSTM" in each.op else "GRU" in each.op or "Simple" in each.op for each in layer.walk())
    return 2 if step.kwargs.get("return_attention_scores") is True else 1
