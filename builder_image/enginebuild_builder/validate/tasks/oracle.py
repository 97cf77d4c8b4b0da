"""What the source gives for a task's requests: transformers, with peft for adapters. Only rank 0 uses this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from enginebuild_api.job import Job

Tokens = Sequence[int]

# Bounds on memory: the tokens in one step, and those whose keys and values are held at once.
_STEP_TOKENS = 2048
_BATCH_TOKENS = 32768


class Oracle:
    """`load` gives the source as a transformers model that computes in float32. It is called only when needed."""

    def __init__(self, job: Job, load: Callable[[], Any], device: torch.device) -> None:
        self._load, self._device = load, device
        self._own_window = None if job.shape.mixed_windows else job.shape.sliding_window
        # The originals, so that a fault in the artifact's copies shows.
        self._adapters = [job.inputs[field].folder for field in job.spec.adapters()]

    @torch.no_grad()
    def logits(
        self, sequences: Sequence[Tokens], rows: Sequence[int], adapter: int | None, window: int | None
    ) -> list[Tensor]:
        """The logits of the last `rows[i]` positions of each sequence."""
        from transformers import DynamicCache

        found: list[list[Tensor]] = [[] for _ in sequences]
        with self._running(adapter, window) as model:
            for batch in _batches(sequences, copies=1):
                # Attention is causal, so padding on the right needs no mask.
                ids = pad_sequence([torch.tensor(sequences[index]) for index in batch], batch_first=True)
                cache, step = DynamicCache(), max(_STEP_TOKENS // len(batch), 1)
                for start in range(0, ids.shape[1], step):
                    piece = ids[:, start : start + step].to(self._device)
                    logits = model(input_ids=piece, past_key_values=cache, use_cache=True).logits
                    for index, own in zip(batch, logits, strict=True):
                        end = len(sequences[index]) - start
                        found[index].append(own[max(end - rows[index], 0) : max(end, 0)].to("cpu", copy=True))
        return [torch.cat(parts) for parts in found]

    def generate(
        self, prompts: Sequence[Tokens], new_tokens: int, beams: int, adapter: int | None, window: int | None
    ) -> list[list[int]]:
        """Like a runner, it decodes past any end token."""
        from transformers import DynamicCache, GenerationConfig

        found = []
        with self._running(adapter, window) as model:
            # The model's own settings may ask for sampling or penalties.
            model.generation_config = GenerationConfig(max_new_tokens=new_tokens, num_beams=beams, pad_token_id=0)
            for batch in _batches(prompts, copies=beams):
                rows = [torch.tensor(prompts[index], device=self._device) for index in batch]
                ids, mask = (
                    pad_sequence(each, batch_first=True, padding_side="left")
                    for each in (rows, [torch.ones_like(row) for row in rows])
                )
                output = model.generate(
                    ids, attention_mask=mask, past_key_values=DynamicCache(), eos_token_id=None, do_sample=False
                )
                found += output[:, ids.shape[1] :].tolist()
        return found

    @cached_property
    def _model(self) -> Any:
        return self._load()

    @contextmanager
    def _running(self, adapter: int | None, window: int | None) -> Iterator[Any]:
        with ExitStack() as undo:
            if adapter is not None:
                from peft import PeftModel

                adapted = PeftModel.from_pretrained(self._model, self._adapters[adapter], torch_device="cpu")
                undo.callback(adapted.unload)
                for name, parameter in self._model.named_parameters():
                    if ".lora_" in name:
                        parameter.data = parameter.to(self._device, torch.float32)
            if window and window != self._own_window:
                hook = self._model.register_forward_pre_hook(partial(_limit_attention, window), with_kwargs=True)
                undo.callback(hook.remove)
            yield self._model


def _batches(sequences: Sequence[Tokens], copies: int) -> Iterator[range]:
    size = max(_BATCH_TOKENS // (copies * max(map(len, sequences))), 1)
    return (range(len(sequences))[start : start + size] for start in range(0, len(sequences), size))


def _limit_attention(window: int, _: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """transformers uses a four-dimensional mask as it is, in every layer."""
    ids, padding, earlier = (
        kwargs["input_ids"],
        kwargs.get("attention_mask"),
        kwargs["past_key_values"].get_seq_length(),
    )
    positions = torch.arange(earlier + ids.shape[1], device=ids.device)
    distance = positions[earlier:, None] - positions
    visible = ((distance >= 0) & (distance < window)).expand(len(ids), 1, -1, -1)
    if padding is not None:
        visible = visible & (padding.bool()[:, None, None] | (distance == 0))
    return args, kwargs | {"attention_mask": torch.where(visible, 0.0, torch.finfo(torch.float32).min)}
