"""Where each stored tensor goes while a model loads. vLLM skips, casts and crops tensors without a word."""

from collections import defaultdict

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_WRITES = (torch.ops.aten.copy_.default, torch.ops.aten.fill_.Tensor, torch.ops.aten.fill_.Scalar)
_CODES = (torch.float8_e4m3fn, torch.uint8)


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


class Ledger(TorchDispatchMode):
    def __init__(self, stored, parameters, buffers):
        super().__init__()
        self._stored, self._parameters = stored, parameters
        self._slots = {_address(each) for each in (*parameters.values(), *buffers)}
        # By address, the stored tensors that some memory was computed from.
        self._origins = {_address(each): {name} for name, each in stored.items()}
        # Memory that is freed could give its address to something else.
        self._kept = []
        # By the name of a stored tensor, the parts of the model that it was written to.
        self._targets = defaultdict(list)
        # The origins of the last value that was read out as a number.
        self._number = set()
        # With all bits set, every float type is NaN.
        for each in parameters.values():
            each.data.reshape(-1).view(torch.uint8).fill_(255)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        inputs = [each for each in tree_leaves(args) if isinstance(each, torch.Tensor)]
        origins = set().union(*(self._origins.get(_address(each), ()) for each in inputs))
        if operation is torch.ops.aten._local_scalar_dense.default:
            self._number = origins
        elif operation is torch.ops.aten.fill_.Scalar:
            origins, self._number = self._number, set()
        if origins and operation in _WRITES and _address(args[0]) in self._slots:
            for name in origins:
                self._targets[name].append(args[0])
        elif origins:
            for each in tree_leaves(result):
                if isinstance(each, torch.Tensor) and _address(each) not in self._slots:
                    self._origins[_address(each)] = origins
                    self._kept.append(each)
        return result

    def unfilled(self):
        """The model's parameters that are not wholly written."""
        return [name for name, each in self._parameters.items() if _has_gap(each.data)]

    def quantized(self):
        """The stored tensors that the model holds as FP8 or as packed codes."""
        return sorted(name for name, targets in self._targets.items() if targets[0].dtype in _CODES)

    def faults(self, ignored):
        found = {name: self._fault(name, each) for name, each in self._stored.items() if not name.startswith(ignored)}
        return [f"{name} {fault}" for name, fault in found.items() if fault]

    def _fault(self, name, tensor):
        if not (targets := self._targets.get(name)):
            return "is left over"
        for target in targets:
            if target.dtype != tensor.dtype and (target.dtype in _CODES or tensor.dtype in _CODES):
                return f"is {tensor.dtype} and is taken for {target.dtype}"
        sizes = [target.numel() for target in targets]
        # It is copied whole, to one place or several, or in parts. One value may fill a row.
        if tensor.numel() not in (1, sum(sizes), *sizes):
            return f"has the shape {list(tensor.shape)} and is taken for {list(targets[0].shape)}"
        return None


def _has_gap(tensor):
    if tensor.is_floating_point():
        return bool(tensor.float().isnan().any())
    # Any byte is a valid code, but eight of the largest in a row are not data.
    return bool((tensor.reshape(-1).view(torch.int64) == -1).any())
