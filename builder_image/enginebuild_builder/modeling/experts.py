"""Runs a layer's routed experts for all passes at once, with only a few experts' weights on the device."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from inspect import signature
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from enginebuild_api.planning.streaming import GROUP_VALUES
from enginebuild_builder.checkpoint.experts import OUTPUT_MATRICES, StoredExperts
from enginebuild_builder.modeling.lockstep import pooled
from enginebuild_builder.modeling.weights import Weights
from enginebuild_builder.system.groups import in_groups

# What an expert reads from the router, and what its output matrix reads.
Stage = Literal["in", "out"]
# A pass that sets this gets each layer's choice of experts for its tokens.
ROUTING: ContextVar[list[Tensor] | None] = ContextVar("routing", default=None)

# Of the widest tensor that a batch of tokens makes.
_VALUES_AT_ONCE = 1 << 26
_Call = tuple[Tensor, Tensor, Tensor]


def can_stream(module: nn.Module) -> bool:
    """Whether it is one of the three kinds that `Experts` can stand in for."""
    return isinstance(module, nn.ModuleList) or _is_fused(module) or _is_dense(module)


class Experts:
    """Takes the place of the module's weights. `on_input` sees, and may change, what each matrix reads."""

    def __init__(self, module: Any, stored: StoredExperts, weights: Weights) -> None:
        self.stored, self._module, self._weights = stored, module, weights
        self.on_input: Callable[[Stage, Tensor], Tensor] = lambda _, inputs: inputs
        # What the model expects of each expert's matrices.
        self.shapes: list[tuple[int, ...]] = []
        if isinstance(module, nn.ModuleList):
            self.number = len(module)
            self._replace_linears()
            return
        self._is_dense = _is_dense(module)
        self._first_stack = "gate_up_proj" if self._is_dense or module.has_gate else "up_proj"
        first, second = (module.get_parameter(name) for name in (self._first_stack, "down_proj"))
        self.number, inputs = len(first), len(stored.matrices) - 1
        rows, columns = first.shape[:0:-1] if self._is_dense or module.is_transposed else first.shape[1:]
        self.shapes = [*[(rows // inputs, columns)] * inputs, (columns, second[0].numel() // columns)]
        delattr(module, self._first_stack)
        del module.down_proj
        module.forward = self._routed if _is_fused(module) else self._dense

    def groups(self, experts: Iterable[int]) -> list[list[int]]:
        """Each has as many as are on the device together."""
        return in_groups(experts, lambda each: self._weights.size(self.stored.names(each)), GROUP_VALUES)

    def read(self, experts: Iterable[int]) -> Iterator[dict[int, list[Tensor]]]:
        """Each one's matrices, a group at a time. A group is read while the one before it is in use."""
        groups = self.groups(experts)
        with ThreadPoolExecutor(1) as thread:
            coming = [thread.submit(self._read_group, group) for group in groups[:1]]
            for following in range(1, len(groups) + 1):
                found = coming.pop().result()
                coming += [thread.submit(self._read_group, group) for group in groups[following : following + 1]]
                yield found

    def _read_group(self, experts: Sequence[int]) -> dict[int, list[Tensor]]:
        found = iter(self._weights.read([name for expert in experts for name in self.stored.names(expert)]))
        return {expert: [next(found) for _ in self.stored.matrices] for expert in experts}

    def _routed(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        if (routing := ROUTING.get()) is not None:
            routing.append(top_k_index)
        return pooled((), self._run, (hidden_states, top_k_index, top_k_weights))

    def _dense(self, hidden_states: Tensor) -> Tensor:
        """It gets every token once for each expert, as zeros where the router did not choose that one."""
        chosen = hidden_states.view(self.number, -1, hidden_states.shape[-1]).any(-1)
        if (routing := ROUTING.get()) is not None:
            routing.append(chosen.T.byte().topk(max(int(chosen.sum(0).max()), 1)).indices)
        expert, token = chosen.nonzero().T
        rows = expert * chosen.shape[1] + token
        outputs = pooled((), self._run, (hidden_states[rows], expert[:, None], hidden_states.new_ones(len(rows), 1)))
        return torch.zeros_like(hidden_states).index_copy_(0, rows, outputs)

    def _run(self, calls: list[_Call]) -> Sequence[Tensor]:
        inputs, chosen, shares = map(torch.cat, zip(*calls, strict=True))
        most = max(_VALUES_AT_ONCE // max(inputs.shape[1], sum(rows for rows, _ in self.shapes[:-1])), 1)
        for part in inputs.split(most):
            part.copy_(self.on_input("in", part))
        order, counts = chosen.flatten().argsort(stable=True), chosen.flatten().bincount().tolist()
        tokens, shares = order // chosen.shape[1], shares.flatten()[order, None]
        outputs, done = torch.zeros_like(inputs), 0
        for group in self.read(expert for expert, count in enumerate(counts) if count):
            pieces = [(each, min(left, most)) for each in group for left in range(counts[each], 0, -most)]
            for batch in in_groups(pieces, lambda piece: piece[1], most):
                experts, sizes = zip(*batch, strict=True)
                rows = slice(done, done := done + sum(sizes))
                answers = self._batch(experts, group, inputs[tokens[rows]].split(sizes)).mul_(shares[rows])
                # An expert at a time, since a GPU adds to a repeated row in no fixed order.
                for own, answer in zip(tokens[rows].split(sizes), answers.split(sizes), strict=True):
                    outputs.index_add_(0, own, answer)
        return tuple(outputs.split([len(call[0]) for call in calls]))

    def _batch(self, experts: Sequence[int], matrices: Mapping[int, list[Tensor]], inputs: Sequence[Tensor]) -> Tensor:
        """Only the products are taken for each expert apart."""
        module = self._module

        def products(stack: str, chosen: slice, parts: Sequence[Tensor]) -> Tensor:
            bias = getattr(module, f"{stack}_bias", None)
            return _joined(
                functional.linear(part, _joined(matrices[expert][chosen]), None if bias is None else bias[expert])
                for expert, part in zip(experts, parts, strict=True)
            )

        inner = products(self._first_stack, slice(-1), inputs)
        if self._is_dense:
            gate, up = inner.chunk(2, dim=-1)
            inner = up * module.act_fn(gate)
        else:
            inner = module._apply_gate(inner) if module.has_gate else module.act_fn(inner)
        return products("down_proj", slice(-1, None), self.on_input("out", inner).split(list(map(len, inputs))))

    def _replace_linears(self) -> None:
        """The model's own code calls these, each with the tokens that it has."""
        for expert, parent in enumerate(self._module):
            self.shapes = []
            for order, (matrix, name) in enumerate(zip(self.stored.matrices, self.stored.names(expert), strict=True)):
                linear = parent.get_submodule(matrix)
                self.shapes.append(tuple(linear.weight.shape))
                product = partial(self._products, name, "out" if matrix in OUTPUT_MATRICES else "in")
                setattr(parent, matrix, _Pooled((expert, order), product, linear.bias))

    def _products(self, name: str, stage: Stage, inputs: list[Tensor]) -> list[Tensor]:
        weight = self._weights[name]
        return [functional.linear(self.on_input(stage, each) if each.numel() else each, weight) for each in inputs]


class _Pooled(nn.Module):
    def __init__(self, order: tuple[int, int], product: Callable[[list[Tensor]], list[Tensor]], bias: Any) -> None:
        super().__init__()
        self._order, self._product, self.bias = order, product, bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = pooled(self._order, self._product, inputs)
        return outputs if self.bias is None else outputs + self.bias


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    first, *others = tensors
    return torch.cat([first, *others]) if others else first


def _is_fused(module: nn.Module) -> bool:
    """It has transformers 5's interface for experts."""
    return hasattr(module, "has_gate")


def _is_dense(module: nn.Module) -> bool:
    """It holds stacks, and is not told what the router chose."""
    return hasattr(module, "gate_up_proj") and len(signature(type(module).forward).parameters) == 2
