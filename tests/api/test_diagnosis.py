"""The lines of log_lines.json come from the public reports that it links. Their reasons are model-labelled."""

import itertools
import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginebuild_api.advice import ADVICE
from enginebuild_api.diagnosis import MAX_EVIDENCE, diagnose, diagnose_exit, diagnose_text
from enginebuild_api.diagnosis.causes import CAUSES
from enginebuild_api.protocol.redaction import redact
from enginebuild_api.resources.conditions import FAILED

CASES = json.loads((Path(__file__).parents[1] / "data/log_lines.json").read_text())
WARNINGS = """\
[TensorRT-LLM] TensorRT-LLM version: 1.2.1
[TensorRT-LLM][INFO] [json.exception.out_of_range.403] key 'has_position_embedding' not found
[TensorRT-LLM][WARNING] Using an engine plan file across different models of devices is not recommended
[TRT-LLM] [W] too large `max_num_tokens` could possibly exceed the TensorRT tensor volume, causing runtime errors
[TRT] [W] Requested amount of GPU memory (9 bytes) could not be allocated. There may not be enough free memory
host:1:1 [0] NCCL INFO NET/Plugin : dlerror=libnccl-net.so: cannot open shared object file: No such file or directory
host:1:1 [0] misc/ibvwrap.cc:94 NCCL WARN Failed to open libibverbs.so[.1]
/lib/x.py:1: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old
HTTP Error 429 Too Many Requests thrown while requesting HEAD. Retrying in 1s [Retry 1/5].
Output [Text 0 Beam 0]: "No space left on device"
"""
AFTERMATH = """\
[TRT-LLM] [E] Engine building failed, please check the error log.
    raise RuntimeError("CUDA out of memory")
MPI_ABORT was invoked on rank 3 in communicator MPI_COMM_WORLD
mpirun detected that one or more processes exited with non-zero status, thus causing
"""
LOST_PEER = "Failed, NCCL error allreducePlugin.cpp:183 'remote process exited or there was a network error'"
KILL = "mpirun noticed that process rank 1 with PID 0 on node vm exited on signal 9 (Killed)."
TRT_OOM = (
    "[TRT] [E] 2: [virtualMemoryBuffer.cpp::resizePhysical::140] Error Code 2: OutOfMemory (no further information)"
)
SKIPPED = "[TRT] [W] Skipping tactic 3 due to insufficient memory on requested size of 157500 detected for tactic 0x9."
TOKEN = "hf_" + "aB3" * 12


def log(*lines):
    return diagnose_text("\n".join(lines))


def tagged(rank, text):
    return "\n".join(f"[1,{rank}]<stderr>:{line}" for line in text.splitlines())


def test_every_failure_reason_has_advice():
    assert ADVICE.keys() == FAILED


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_reported_line_gives_its_reason_alone_and_amid_noise(case):
    alone = log(case["message"])
    assert (alone.reason, alone.evidence) == (case["reason"], case["message"].strip())
    noisy = log(tagged(0, WARNINGS), tagged(2, case["message"]), tagged(0, LOST_PEER), AFTERMATH)
    assert noisy == alone.replace(rank=2)


@pytest.mark.parametrize(
    ("line", "reason", "retryable"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "GPUOutOfMemory", False),
        ("host:1:1 [0] NCCL WARN Cuda failure 2 'out of memory'", "GPUOutOfMemory", False),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried", "HostOutOfMemory", False),
        ("MemoryError", "HostOutOfMemory", False),
        ("      Reason:       OOMKilled", "HostOutOfMemory", False),
        ("OSError: [Errno 28] No space left on device: '/dev/shm/x'", "SharedMemoryTooSmall", False),
        ("OSError: [Errno 122] Disk quota exceeded", "StorageFull", False),
        ("errors.RepositoryNotFoundError: 401 Client Error.", "SourceNotFound", False),
        ("HfHubHTTPError: 503 Server Error: Service Unavailable for url", "SourceNotFound", True),
        ("ssh: Could not resolve hostname b-worker-0: Name or service not known", "CommunicationFailed", True),
        ("RuntimeError: Unsupported model architecture: FooForCausalLM", "UnsupportedModel", False),
        ("RuntimeError: CUDA error: no kernel image is available for execution", "UnsupportedGPU", False),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "BuildFailed", True),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", "BuildFailed", False),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'notes.txt'", "BuildFailed", False),
        ("x.py:1: UserWarning: Detailed export error: Weight shape is not divisible for block", "InvalidSpec", False),
        ("ValidationFailed: logits: too far from the source's", "ValidationFailed", False),
        ("Killed", "BuildFailed", True),
    ],
)
def test_other_families(line, reason, retryable):
    found = log(WARNINGS, line, AFTERMATH)
    assert (found.reason, found.retryable, found.evidence) == (reason, retryable, line.strip())


def test_no_phrase_is_unreachable_or_taken_for_another_reason():
    for cause in (cause for cause in CAUSES if not cause.after):
        for parts in cause.phrases.parts:
            found = log("x".join(parts))
            assert (found.reason, found.evidence) == (cause.reason, "x".join(parts))


def test_warnings_alone_name_no_cause():
    found = log(WARNINGS, SKIPPED)
    assert (found.reason, found.retryable, found.evidence) == ("BuildFailed", False, None)


def test_the_earlier_of_a_crash_and_a_lost_peer_is_the_cause():
    crash, lost = tagged(1, "KeyError: 'x'"), tagged(0, LOST_PEER)
    assert (log(crash, lost).reason, log(crash, lost).rank) == ("BuildFailed", 1)
    assert (log(lost, crash).reason, log(lost, crash).rank) == ("CommunicationFailed", 0)
    assert log(lost, tagged(1, TRT_OOM)).reason == "GPUOutOfMemory"


def test_signal_9_alone_is_not_blamed_on_memory():
    for found in (log(tagged(0, LOST_PEER), KILL), diagnose_exit(137, log("").replace(rank=1))):
        assert (found.reason, found.retryable, found.rank) == ("BuildFailed", True, 1)
        assert "spec.run.resources.limits.memory" in found.remedy


def test_memory_that_tensorrt_did_without_is_the_cause_only_if_nothing_else_is():
    assert log(TRT_OOM, SKIPPED, "OSError: No space left on device").reason == "StorageFull"
    assert log(TRT_OOM, SKIPPED, "KeyError: 'x'").reason == "BuildFailed"
    assert log(TRT_OOM, SKIPPED, AFTERMATH).reason == "GPUOutOfMemory"
    no_tactic = "[TRT] [E] 10: Could not find any implementation for node {x}"
    assert (log(SKIPPED, no_tactic).reason, log(no_tactic).reason) == ("GPUOutOfMemory", "BuildFailed")


def test_tied_embeddings_in_an_old_converter_suggest_a_newer_image():
    error = "AttributeError: 'NoneType' object has no attribute 'to'"
    found = log('  File "/app/tensorrt_llm/models/model_weights_loader.py", line 296, in load', error)
    assert (found.reason, "lm_head" in found.message, "newer" in found.remedy) == ("UnsupportedModel", True, True)
    assert log(error).reason == "BuildFailed"


def test_an_unreadable_config_is_only_a_hint_beside_a_real_failure():
    hint = "[TRT-LLM] [W] AutoConfig cannot load the huggingface config."
    assert log(hint) == log("")
    assert log(hint, TRT_OOM) == log(TRT_OOM)
    found = log(hint, "KeyError: 'type'")
    assert (found.reason, found.evidence, "too old" in found.remedy) == ("BuildFailed", "KeyError: 'type'", True)


@pytest.mark.parametrize(
    "dress",
    [
        lambda line: f"[pod/b-launcher-x/builder] 2026-01-02T03:04:05.678Z [1,5]<stdout>:{line}\r\n".encode(),
        lambda line: f"[prterun-b-7@1,5]<stderr>: \x1b[1;31m{line[:-30]}\x1b[0m{line[-30:]}\n".encode(),
        lambda line: f"[1,0]<stdout>:[1,5]<stderr>:{line}".encode(),
        lambda line: f"[rank5]: {line}\n".encode("utf-16"),
        lambda line: bytes(range(256)) * 99 + f" 10%|#  |\r[rank5]: {line}".encode(),
    ],
)
def test_a_line_is_read_as_tools_dress_it(dress):
    assert diagnose([dress(TRT_OOM)]) == log(TRT_OOM).replace(rank=5)


@given(st.binary(max_size=300), st.integers(1, 200))
def test_chunks_may_end_anywhere(noise, size):
    data = noise + f"\n{WARNINGS}{TRT_OOM}\n{AFTERMATH}".encode()
    assert diagnose(data[at : at + size] for at in range(0, len(data), size)).evidence == TRT_OOM


@pytest.mark.parametrize("filler", [b"x", b"word ", f"{SKIPPED}\n".encode()], ids=["word", "line", "lines"])
@pytest.mark.parametrize("offset", [-10, 5000])
def test_a_large_log_is_read_in_bounded_memory(filler, offset):
    block = (filler * (2**20 // len(filler) + 1))[: 2**20]
    cause = b"%s No space left on device %s" % ((b"\n" * filler.endswith(b"\n"),) * 2)
    data = block + block[: offset % 2**20] + cause + block
    tracemalloc.start()
    found = diagnose(itertools.chain(itertools.repeat(block, 20), [data]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.reason, "No space left" in found.evidence) == ("StorageFull", True)
    assert len(found.evidence) <= MAX_EVIDENCE
    assert peak < 16 * 2**20


@pytest.mark.parametrize(
    "text",
    [
        TOKEN.replace("aB3", "S3CR3T", 1),
        "https://user:S3CR3T@mirror.test/x",
        "https://cdn.test/x?Expires=1&Policy=S3CR3T",
        "Max retries exceeded with url: /x?Policy=S3CR3T",
        "{'Authorization': 'Bearer S3CR3T'}",
        "Authorization: AWS4-HMAC-SHA256 Credential=x, Signature=S3CR3T",
        "HF_TOKEN=S3CR3T",
        "AWS_SECRET_ACCESS_KEY=a/S3CR3T",
        "AWS_SESSION_TOKEN: S3CR3TS3CR3T",
        '"password": "S3CR3T"',
        "--token S3CR3TS3CR3T",
        "AKIAS3CR3TS3CR3TS3CR",
    ],
)
def test_credentials_never_reach_the_evidence(text):
    for padding in (0, 350):
        found = log(f"GatedRepoError: 401 Client Error {'.' * padding} {text}")
        assert (found.reason, "S3CR" in found.model_dump_json()) == ("SourceAccessDenied", False)


def test_redaction_leaves_ordinary_words():
    text = "max_num_tokens=8192, pad_token: <|endoftext|>, tokenSecretRef: https://hub.test/a/b, img@sha256:ab"
    assert redact(text, ["1", ""]) == text
    assert redact("a open-sesame b", ["open-sesame\n"]) == "a [redacted] b"
