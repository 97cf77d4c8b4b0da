"""Compares a wrapper's answers about a few drawn images with the source's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from enginebuild_api.protocol.checks import IMAGES, not_run, without_problems
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.results import Check
from enginebuild_builder.validate.output import Comparison
from enginebuild_builder.validate.tolerances import FEW_TOKENS_ALLOWANCE, tolerances_of

if TYPE_CHECKING:
    from enginebuild_builder.modeling.streamed import StreamedModel

_SETTINGS = ("preprocessor_config.json", "processor_config.json")
_SIDE = 224
_QUESTION = "Describe the shapes and their colours."
# The background, and the colours of a circle on the left and a square on the right.
_SCENES = (("white", "red", "blue"), ("black", "yellow", "green"), ("gray", "purple", "orange"))
# They would cut one small image into thousands of tokens.
_TILING = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")


Answers = list[Tensor] | Exception


class ImagePrompt(NamedTuple):
    """A question about an image, and its answer."""

    inputs: Any
    answer_tokens: int


def image_prompts(job: Job) -> list[ImagePrompt] | Check:
    """There are none for a model without a processor. A check says why the source's processor makes none."""
    folder = Path(job.source_dir)
    if not (job.shape.wrapped and any((folder / name).exists() for name in _SETTINGS)):
        return []
    import transformers

    try:
        trusted = job.spec.model.trust_remote_code
        processor = transformers.AutoProcessor.from_pretrained(folder, local_files_only=True, trust_remote_code=trusted)
        return list(_prompts(processor))
    except Exception as error:  # Processors raise anything.
        return _on_text_alone(error)


def answer_logits(model: "StreamedModel", prompts: list[ImagePrompt]) -> Answers:
    """At each token of each answer, or why the model rejects the prompts."""

    def read(prompt: ImagePrompt) -> Tensor:
        logits: Tensor = model.module(**prompt.inputs.to(model.device, model.dtype), use_cache=False).logits
        return logits[0, -prompt.answer_tokens - 1 : -1].float().cpu()

    try:
        return model.run([partial(read, prompt) for prompt in prompts])
    except torch.OutOfMemoryError:
        raise
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        return error
    finally:
        # Some wrappers keep an image's offset of positions for the next call.
        if hasattr(model.module.base_model, "rope_deltas"):
            model.module.base_model.rope_deltas = None


def check_images(job: Job, expected: Answers, found: Answers) -> Check:
    if isinstance(expected, Exception):
        return _on_text_alone(expected)
    if isinstance(found, Exception):
        return without_problems(IMAGES, [f"it rejects an image that the source reads: {found}"])
    tolerances = tolerances_of(job.spec)
    most = FEW_TOKENS_ALLOWANCE * tolerances.max_kl_divergence
    return Comparison(expected, found, tolerances._replace(max_kl_divergence=most)).divergence(IMAGES)


def _on_text_alone(error: Exception) -> Check:
    cause = " ".join(str(error).split())[:60]
    return not_run(
        IMAGES, f"judged on text alone: the source's processor makes no image prompt that it reads ({cause})"
    )


def _prompts(processor: Any) -> Iterator[ImagePrompt]:
    from PIL import Image, ImageDraw

    for option in (option for option in _TILING if getattr(processor.image_processor, option, False)):
        setattr(processor.image_processor, option, False)
    asked = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": _QUESTION}]}]
    # A model that is not tuned for chat has no template.
    question = (
        processor.apply_chat_template(asked, add_generation_prompt=True)
        if processor.chat_template
        else f"{processor.image_token}{_QUESTION}"
    )
    for background, circle, square in _SCENES:
        image = Image.new("RGB", (_SIDE, _SIDE), background)
        ImageDraw.Draw(image).ellipse((16, 64, 104, 152), circle)
        ImageDraw.Draw(image).rectangle((128, 72, 208, 152), square)
        answer = (
            f" A {circle} circle is on the left, and a {square} square is on the right. The background is {background}."
        )
        inputs = processor(text=[question + answer], images=[[image]], return_tensors="pt")
        if not any(
            isinstance(each, Tensor) and each.dim() > 1 and torch.is_floating_point(each) for each in inputs.values()
        ):
            raise ValueError("it gives no pixels")
        yield ImagePrompt(inputs, len(processor.tokenizer.encode(answer, add_special_tokens=False)))
