"""Runs a layer's routed experts for all passes at once, with only a few experts' weights on the device."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from inspect import signature
from itertools import count
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from enginebuild_api.planning.streaming import GROUP_VALUES
from enginebuild_builder.checkpoint.experts import OUTPUT_MATRICES, StoredExperts
from enginebuild_builder.modeling.copies import joined
from enginebuild_builder.modeling.lockstep import pooled
from enginebuild_builder.modeling.weights import Weights
from enginebuild_builder.system.groups import in_groups

# What an expert reads from the router, and what its output matrix reads.
Stage = Literal["in", "out"]
# A pass that sets this gets each layer's choice of experts for its tokens.
ROUTING: ContextVar[list[Tensor] | None] = ContextVar("routing", default=None)

# Of the widest tensor that a batch of tokens makes.
_VALUES_AT_ONCE = 1 << 26
# Passes that run through several models must not pool the work of different experts.
_SERIALS = count()


class Routed(NamedTuple):
    """Tokens, the experts that each goes to, and the weights of their answers."""

    inputs: Tensor
    chosen: Tensor
    shares: Tensor


def can_stream(module: nn.Module) -> bool:
    """Whether it is one of the three kinds that `Experts` can stand in for."""
    return isinstance(module, nn.ModuleList) or _is_fused(module) or _is_dense(module)


class Experts:
    """Takes the place of the module's weights.

    `on_input` sees, and may change, what each matrix reads. `on_routed` is called within each pass, before that.
    """

    def __init__(self, module: Any, stored: StoredExperts, weights: Weights) -> None:
        self.stored, self._module, self._weights = stored, module, weights
        self.on_input: Callable[[Stage, Tensor], Tensor] = lambda _, inputs: inputs
        self.on_routed: Callable[[Routed], None] = lambda _: None
        self._serial = next(_SERIALS)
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

    def runners(self) -> list[nn.Module]:
        """The modules that the model calls."""
        return list(self._module) if isinstance(self._module, nn.ModuleList) else [self._module]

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

    def inner(self, group: Mapping[int, list[Tensor]], inputs: Tensor) -> Tensor:
        """What the output matrices would read. Both have an entry for each expert of the group."""
        if isinstance(self._module, nn.ModuleList):
            return torch.stack([self._own_inner(*each, own) for each, own in zip(group.items(), inputs, strict=True)])
        return self._inner(list(group), group, inputs.unbind()).view(*inputs.shape[:2], -1)

    def _read_group(self, experts: Sequence[int]) -> dict[int, list[Tensor]]:
        found = iter(self._weights.read([name for expert in experts for name in self.stored.names(expert)]))
        return {expert: [next(found) for _ in self.stored.matrices] for expert in experts}

    def _routed(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        if (routing := ROUTING.get()) is not None:
            routing.append(top_k_index)
        return self._pooled(Routed(hidden_states, top_k_index, top_k_weights))

    def _dense(self, hidden_states: Tensor) -> Tensor:
        """It gets every token once for each expert, as zeros where the router did not choose that one."""
        chosen = hidden_states.view(self.number, -1, hidden_states.shape[-1]).any(-1)
        if (routing := ROUTING.get()) is not None:
            routing.append(chosen.T.byte().topk(max(int(chosen.sum(0).max()), 1)).indices)
        expert, token = chosen.nonzero().T
        rows = expert * chosen.shape[1] + token
        outputs = self._pooled(Routed(hidden_states[rows], expert[:, None], hidden_states.new_ones(len(rows), 1)))
        return torch.zeros_like(hidden_states).index_copy_(0, rows, outputs)

    def _pooled(self, routed: Routed) -> Tensor:
        self.on_routed(routed)
        return pooled((self._serial,), self._run, routed)

    def _run(self, calls: list[Routed]) -> Sequence[Tensor]:
        inputs, chosen, shares = map(torch.cat, zip(*calls, strict=True))
        most = max(_VALUES_AT_ONCE // max(inputs.shape[1], sum(rows for rows, _ in self.shapes[:-1])), 1)
        for part in inputs.split(most):
            part.copy_(self.on_input("in", part))
        order, counts = chosen.flatten().argsort(stable=True), chosen.flatten().bincount().tolist()
        tokens, shares = order // chosen.shape[1], shares.flatten()[order, None]
        outputs, done = torch.zeros_like(inputs), 0
        for group in self.read(expert for expert, own in enumerate(counts) if own):
            pieces = [(each, min(left, most)) for each in group for left in range(counts[each], 0, -most)]
            for batch in in_groups(pieces, lambda piece: piece[1], most):
                experts, sizes = zip(*batch, strict=True)
                rows = slice(done, done := done + sum(sizes))
                answers = self._batch(experts, group, inputs[tokens[rows]].split(sizes)).mul_(shares[rows])
                # An expert at a time, since a GPU adds to a repeated row in no fixed order.
                for own, answer in zip(tokens[rows].split(sizes), answers.split(sizes), strict=True):
                    outputs.index_add_(0, own, answer)
        return tuple(outputs.split([len(call.inputs) for call in calls]))

    def _batch(self, experts: Sequence[int], matrices: Mapping[int, list[Tensor]], inputs: Sequence[Tensor]) -> Tensor:
        inner = self.on_input("out", self._inner(experts, matrices, inputs)).split(list(map(len, inputs)))
        return self._products("down_proj", experts, [matrices[each][-1:] for each in experts], inner)

    def _inner(self, experts: Sequence[int], matrices: Mapping[int, list[Tensor]], inputs: Sequence[Tensor]) -> Tensor:
        module = self._module
        inner = self._products(self._first_stack, experts, [matrices[each][:-1] for each in experts], inputs)
        if self._is_dense:
            gate, up = inner.chunk(2, dim=-1)
            return up.mul(module.act_fn(gate))
        activation: Callable[[Tensor], Tensor] = module._apply_gate if module.has_gate else module.act_fn
        return activation(inner)

    def _products(
        self, stack: str, experts: Sequence[int], matrices: Sequence[list[Tensor]], inputs: Sequence[Tensor]
    ) -> Tensor:
        """Only these are taken for each expert apart."""
        bias = getattr(self._module, f"{stack}_bias", None)
        return joined(
            functional.linear(part, joined(own), None if bias is None else bias[expert])
            for expert, own, part in zip(experts, matrices, inputs, strict=True)
        )

    def _replace_linears(self) -> None:
        """The model's own code calls these, each with the tokens that it has."""
        for expert, parent in enumerate(self._module):
            self.shapes = []
            for order, matrix in enumerate(self.stored.matrices):
                linear = parent.get_submodule(matrix)
                self.shapes.append(tuple(linear.weight.shape))
                setattr(parent, matrix, _Matrix(partial(self._pooled_product, expert, order), linear.bias))

    def _pooled_product(self, expert: int, order: int, inputs: Tensor) -> Tensor:
        def work(calls: list[Tensor]) -> list[Tensor]:
            weight = self._weights[self.stored.names(expert)[order]]
            stage: Stage = "out" if self.stored.matrices[order] in OUTPUT_MATRICES else "in"
            return [functional.linear(self.on_input(stage, each) if each.numel() else each, weight) for each in calls]

        if order == 0:
            ones = (rows := inputs.flatten(end_dim=-2)).new_ones(len(rows), 1)
            self.on_routed(Routed(rows, ones.long() * expert, ones))
        return pooled((self._serial, expert, order), work, inputs)

    def _own_inner(self, expert: int, matrices: list[Tensor], inputs: Tensor) -> Tensor:
        """Only the expert's own code knows what it does between its matrices."""
        seen, modules = list[Tensor](), [self._module[expert].get_submodule(each) for each in self.stored.matrices]
        with ExitStack() as stack:
            for module, weight in zip(modules, matrices, strict=True):
                stack.callback(setattr, module, "product", module.product)
                module.product = partial(functional.linear, weight=weight)
            stack.enter_context(modules[-1].register_forward_pre_hook(lambda _, args: seen.append(args[0])))
            self._module[expert](inputs)
        return seen[0]


class _Matrix(nn.Module):
    def __init__(self, product: Callable[[Tensor], Tensor], bias: Any) -> None:
        super().__init__()
        self.product, self.bias = product, bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.product(inputs)
        return outputs if self.bias is None else outputs + self.bias


def _is_fused(module: nn.Module) -> bool:
    """It has transformers 5's interface for experts."""
    return hasattr(module, "has_gate")


def _is_dense(module: nn.Module) -> bool:
    """It holds stacks, and is not told what the router chose."""
    return hasattr(module, "gate_up_proj") and len(signature(type(module).forward).parameters) == 2
