"""Loads the artifact's tokenizer as a server does, and compares it with the source's. Only rank 0 imports this."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError

from enginebuild_api.errors import BuildError
from enginebuild_api.protocol.checks import TOKENIZER, not_run, without_problems
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.manifest import TOKENIZER_FOLDER
from enginebuild_api.resources.results import Check
from enginebuild_api.resources.spec import Output
from enginebuild_builder.inputs.data.chat import RENDER_OPTIONS
from enginebuild_builder.inputs.tokenizer import read_tokenizer
from enginebuild_builder.validate.general_text import PASSAGES

_TURNS = [
    {"role": "user", "content": "When does the ferry leave?"},
    {"role": "assistant", "content": "At seven."},
    {"role": "user", "content": "And on Sundays?"},
]
_TOOL = {"name": "timetable", "description": "Departures.", "parameters": {"type": "object", "properties": {}}}
_CHATS: list[dict[str, Any]] = [
    {"conversation": _TURNS, "add_generation_prompt": True},
    {"conversation": [{"role": "system", "content": "Be brief."}, *_TURNS[:2]]},
    {"conversation": _TURNS[:1], "tools": [{"type": "function", "function": _TOOL}]},
]


def check_tokenizer(job: Job, source: Any) -> Check:
    """`source` is the source's tokenizer."""
    if source is None:
        return not_run(TOKENIZER, "the source has none")
    with _as_served(job) as folder:
        try:
            served = read_tokenizer(folder, job.spec.model.trust_remote_code)
        except BuildError as error:
            return without_problems(TOKENIZER, [error.message.removesuffix(".")])
        return without_problems(TOKENIZER, list(_problems(served, source)) if served is not None else ["there is none"])


@contextmanager
def _as_served(job: Job) -> Iterator[Path]:
    """transformers chooses a tokenizer's class by the model's config.json, which rank files replace with their own."""
    artifact = Path(job.artifact_dir)
    if job.spec.output is not Output.TENSORRT_CHECKPOINT:
        yield artifact / TOKENIZER_FOLDER if job.spec.is_engine else artifact
        return
    with tempfile.TemporaryDirectory() as scratch:
        files = {path.name: path for path in artifact.iterdir()} | {"config.json": Path(job.source_dir, "config.json")}
        for name, path in files.items():
            Path(scratch, name).symlink_to(path.absolute())
        yield Path(scratch)


def _problems(served: Any, source: Any) -> Iterator[str]:
    readings: dict[str, Callable[[Any], object]] = {
        "vocabulary": lambda each: each.get_vocab(),
        "special tokens": lambda each: (each.bos_token_id, each.eos_token_id, each.pad_token_id),
        "tokens for text": lambda each: [each.encode(text, verbose=False) for text in PASSAGES],
        "text for tokens": lambda each: [each.decode(source.encode(text, verbose=False)) for text in PASSAGES],
        "chat templates": lambda each: sorted(_templates(each)),
    }
    yield from (f"{what}: not the source's" for what, read in readings.items() if read(served) != read(source))
    originals = _templates(source)
    for name, template in _templates(served).items():
        try:
            if name in originals and _chats(served, template) != _chats(source, originals[name]):
                yield f"the chat template {name!r} does not give the source's tokens"
        except TemplateSyntaxError as error:
            yield f"the chat template {name!r} does not load: {error.message}"


def _templates(tokenizer: Any) -> dict[str, str]:
    found = tokenizer.chat_template
    return found if isinstance(found, dict) else {"default": found} if found else {}


def _chats(tokenizer: Any, template: str) -> list[list[int] | str]:
    """The tokens of each conversation, or why the template refuses it, as some do a system turn."""
    found: list[list[int] | str] = []
    for chat in _CHATS:
        try:
            text = tokenizer.apply_chat_template(**chat, chat_template=template, **RENDER_OPTIONS)
            found.append(tokenizer.encode(text, add_special_tokens=False, verbose=False))
        except TemplateSyntaxError:
            raise
        except Exception as error:  # A template can raise anything.
            found.append(repr(error))
    return found
