"""What prepare can know about the tokenizer and the rows, before weights are downloaded or a GPU is held."""

from collections.abc import Mapping

from enginebuild_api.models.shape import ModelShape
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.resources.spec import CALIBRATION_DATA, EVALUATION_DATA, MODEL
from enginebuild_builder.inputs.data.question_tokens import Room, question_tokens
from enginebuild_builder.inputs.data.questions import read_questions
from enginebuild_builder.inputs.data.rows import read_rows
from enginebuild_builder.inputs.data.tokenizer_names import is_tokenizer_file
from enginebuild_builder.inputs.data.tokens import dataset_field, encode_text, row_texts
from enginebuild_builder.inputs.sources import Sources


def check_text(sources: Sources, shape: ModelShape, inputs: Mapping[str, Fetched]) -> None:
    """Raises for a broken tokenizer or template, a row that the template refuses, or a token beyond the vocabulary.

    It also raises for a question that is too long.
    `inputs` has the drawn rows. Those of a tokenizer that has its own code are left to the stages.
    """
    spec, source = sources.request.spec, sources.opened.get(MODEL)
    if spec.diffusion or not source or not any(map(is_tokenizer_file, source.names())):
        return
    # Imported here so that a cache hit does not wait for them.
    from enginebuild_builder.inputs.data.light_tokenizer import LightTokenizer
    from enginebuild_builder.inputs.data.tokenizer_files import TokenizerFiles

    files = TokenizerFiles(source.names(), source.read, spec.model.trust_remote_code, MODEL)
    if files.needs_trust:
        raise files.untrusted()
    tokenizer = LightTokenizer(files, files.fast())
    if files.runs_code:
        return
    can_overflow = tokenizer.has_tokens_beyond(shape.vocab_size)

    def check(where: str, text: str, length: int, add_special_tokens: bool = True) -> None:
        if can_overflow:
            encode_text(text, where, tokenizer, min(length, shape.max_positions), shape.vocab_size, add_special_tokens)

    scored = min(spec.longest_scored_row(shape.max_positions), spec.scored_tokens)
    lengths = {CALIBRATION_DATA: spec.quantization.calibration.max_length, EVALUATION_DATA: scored}
    for field, length in lengths.items():
        for where, text, is_chat in row_texts(read_rows(inputs, field), dataset_field(spec, field), tokenizer):
            check(where, text, length, not is_chat)
    for number, prompt in enumerate(() if spec.validation.skip else spec.validation.prompts or ()):
        check(f"spec.validation.prompts[{number}]", prompt, shape.max_positions)
    if spec.validation.questions and tokenizer.can_encode:
        limits = spec.limits.explicit(shape.max_positions)
        room = Room(limits.max_input_len, min(limits.max_seq_len, shape.max_positions))
        for question in read_questions(inputs):
            question_tokens(question, spec.validation.questions, tokenizer, shape.vocab_size, room)
