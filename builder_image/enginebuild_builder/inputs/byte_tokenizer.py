"""A tokenizer with a token for each byte, for models that come with none."""

from typing import Any

END_OF_TEXT = "<|endoftext|>"


def tokenizer_files(vocab_size: int) -> dict[str, dict[str, Any]]:
    """The JSON of each file, by name. In a vocabulary below 257, the end token stands for the bytes left out."""
    # Byte-level BPE spells each unprintable byte as a character from U+0100 on.
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    substitutes = iter(range(256, 512))
    tokens = [chr(byte if byte in printable else next(substitutes)) for byte in range(min(256, vocab_size - 1))]
    end_id = len(tokens)
    tokens += [END_OF_TEXT, *(f"<{number}>" for number in range(end_id + 1, vocab_size))]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    special = dict.fromkeys(("bos_token", "eos_token", "unk_token"), END_OF_TEXT)
    model = {"type": "BPE", "vocab": {token: number for number, token in enumerate(tokens)}, "merges": []}
    return {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": end_id, "content": END_OF_TEXT, "special": True, **flags}],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": model if end_id == 256 else model | {"unk_token": END_OF_TEXT},
        },
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **special},
    }
