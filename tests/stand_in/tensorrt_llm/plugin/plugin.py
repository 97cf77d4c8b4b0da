"""A stand-in for the workspace of the library's own all-reduce."""

import weakref

import torch

# By the pointer that a workspace holds. As in the library, they are freed with their last reference.
LIVE_BUFFERS = weakref.WeakValueDictionary()


class _IpcMemory:
    def __init__(self, mapping):
        self.mapping = mapping


class CustomAllReduceHelper:
    @staticmethod
    def max_workspace_size_auto(tp_size, support_deterministic=True):
        return 16_000_000 if tp_size <= 2 else 8_000_000

    @staticmethod
    def allocate_workspace(mapping, size):
        assert size > 0
        buffer = _IpcMemory(mapping)
        LIVE_BUFFERS[id(buffer)] = buffer
        return [buffer], torch.tensor([id(buffer)], dtype=torch.int64)
