"""The causes of failures, and the messages that show each. Where two match one line, the first wins.

A phrase is in lower case, and `*` in it stands for any text. Phrases are separated by ` | ` or a newline.
"""

from dataclasses import dataclass
from functools import cached_property

from enginebuild_api.diagnosis.checks import remedy_for
from enginebuild_api.errors import Reason


@dataclass(frozen=True)
class Phrases:
    text: str

    @cached_property
    def parts(self) -> list[list[str]]:
        phrases = (phrase.strip() for line in self.text.splitlines() for phrase in line.split(" | "))
        return [phrase.split("*") for phrase in phrases if phrase]

    def find(self, line: str) -> int | None:
        """Where a phrase starts in a lower-case line."""
        for first, *rest in self.parts:
            if first in line:
                start = line.index(first)
                end = start + len(first)
                for part in rest:
                    if (found := line.find(part, end)) < 0:
                        break
                    end = found + len(part)
                else:
                    return start
        return None

    def __contains__(self, line: str) -> bool:
        return self.find(line) is not None


@dataclass(frozen=True)
class Cause:
    reason: Reason
    text: str = ""
    # These three default to the reason's own.
    meaning: str | None = None
    remedy: str | None = None
    retryable: bool | None = None
    # It counts only after one of these, which may be a warning or a traceback's frame.
    after: Phrases | None = None

    @cached_property
    def phrases(self) -> Phrases:
        return Phrases(self.text)


TACTIC_SKIPPED = Phrases("skipping tactic")
SHORT_OF_GPU_MEMORY = Phrases(
    """skipping tactic*insuf*cient memory | device memory is insufficient | error code 2: outofmemory
    could not be allocated. there may not be enough free memory | do not have sufficient workspace memory"""
)
UNREADABLE_CONFIG = Phrases("autoconfig cannot load the huggingface config")
NEWER_IMAGE = "Use a newer builder image in spec.run.image."

KILLED = Cause(
    Reason.BUILD_FAILED,
    "exited on signal 9 | signal 9 (killed) | signal 9 (sigkill) | signal: killed | exit code*137",
    meaning="A process was killed from outside, as happens on preemption or for lack of host memory",
    remedy="Retry. If the pod shows OOMKilled or it recurs, raise spec.run.resources.limits.memory.",
    retryable=True,
)

CAUSES = (
    Cause(
        Reason.SHARED_MEMORY_TOO_SMALL,
        """while creating shared memory segment | failed to extend /dev/shm | insufficient shared memory (shm)
        /dev/shm*no space left | no space left*/dev/shm | posix_fallocate*no space left | shm*not enough space
        unable to write to file </torch_ | unable to allocate shared memory | out of shared memory
        not enough space*shared*memory | not enough space for /dev/shm | shmget*failed | shm_open*failed""",
    ),
    Cause(
        Reason.STORAGE_FULL,
        """no space left on device | disk quota exceeded | not enough free disk space | not enough disk space
        not enough space on the disk | error*kind: storagefull | pytorchstreamwriter failed writing
        error*inline_container*unexpected pos""",
    ),
    Cause(
        Reason.STORAGE_FULL,
        "low on resource: ephemeral | ephemeral local storage usage exceeds | emptydir*exceeds the limit",
        remedy="Raise ephemeral-storage in spec.run.resources, or use nodes with larger disks.",
    ),
    Cause(
        Reason.HOST_OUT_OF_MEMORY,
        """oomkilled | out of memory: kill | memory cgroup out of memory | oom-kill | oom_kill event
        defaultcpuallocator*allocate memory | defaultcpuallocator: not enough memory | cannot allocate memory
        std::bad_alloc | _arraymemoryerror | cudamallochost*out of memory | cudahostalloc*out of memory""",
    ),
    Cause(
        Reason.GPU_OUT_OF_MEMORY,
        """must be large enough to process at least*sequence | no available memory for the cache blocks
        failed*no free blocks left | impossible to fit in any sequence in kvcache | not enough*memory*kv cache
        kv cache*larger than the available | larger than the maximum number of tokens*stored in kv cache""",
        meaning="The GPU memory that is left for the KV cache cannot hold the sequences",
        remedy="Lower spec.limits.maxSeqLen or maxBeamWidth, quantize the KV cache, or raise spec.parallelism.tensor. "
        "On a server, give the KV cache a larger share of free GPU memory.",
    ),
    Cause(
        Reason.GPU_OUT_OF_MEMORY,
        """outofmemory | cuda*out of memory | cuda_error_out_of_memory | cudaerrormemoryallocation
        _status_alloc_failed | bytes of scratch space, but only | failed to cuda calloc | cudamalloc failed
        requested amount of*memory*could not be allocated | not enough gpu memory | insufficient gpu memory
        out of memory*gpu""",
    ),
    Cause(Reason.HOST_OUT_OF_MEMORY, "memoryerror"),
    Cause(Reason.GPU_OUT_OF_MEMORY, "could not find any implementation for node", after=SHORT_OF_GPU_MEMORY),
    Cause(
        Reason.GPU_MISMATCH,
        "generated on an incompatible device | expecting compute*rebuild | engine*not compatible with*device",
    ),
    Cause(
        Reason.GPU_MISMATCH,
        """no cuda-capable device | no cuda gpus are available | found no nvidia driver | cuda_error_no_device
        invalid device ordinal | libcuda.so*cannot open shared object | duplicate gpu detected
        cuda initialization failure with error: 100""",
        meaning="A rank did not get a GPU of its own",
        remedy="Check that each rank has a GPU, and that the node runs NVIDIA's driver and device plugin.",
    ),
    Cause(
        Reason.VERSION_MISMATCH,
        """driver version is insufficient | nvidia driver on your system is too old | unsupported toolchain
        driver/library version mismatch | unsupported display driver | unsupported ptx version
        forward compatibility was attempted on non supported | cuda initialization failure with error: 35
        cuda initialization failure with error: 80""",
        meaning="The node's NVIDIA driver does not fit the image's CUDA",
        remedy="Upgrade the node's driver: TensorRT-LLM 1.2.1 has CUDA 13, which needs 580 or later.",
    ),
    Cause(
        Reason.VERSION_MISMATCH,
        """not compatible with this version of tensorrt | version tag does not match | key '*' not found
        serialization assertion*version*failed | different tensorrt-llm version | expecting library version
        platform specific tag mismatch | plugin*not found, are the plugin name, version
        cannot find plugin*version | getplugincreator could not find plugin | cannot deserialize plugin
        incompatible serialization version""",
        meaning="The engine was built by another release of TensorRT or TensorRT-LLM",
        remedy="Build and serve with the same release of TensorRT-LLM: set spec.run.image to it and build again.",
    ),
    Cause(
        Reason.VERSION_MISMATCH,
        """decoding operators failed to load | error*undefined symbol | error: cannot import name
        libnvinfer*cannot open shared object | error*libcu*cannot open shared object | numpy.dtype size changed
        version `glibc*not found | error*libmpi*cannot open shared object | error: no module named 'tensorrt
        error*operator torchvision::*does not exist | trtllm-build: error: unrecognized arguments
        importerror*cannot open shared object | symbol lookup error | error*symbol not found""",
        meaning="The image's libraries are missing or do not fit each other",
        remedy="Set spec.run.image to a builder image made on an unchanged TensorRT-LLM release.",
    ),
    Cause(
        Reason.UNSUPPORTED_GPU,
        """require hardware with*support | requires hardware with*support | failed: unsupported architecture
        not supported on sm | unsupported sm | sm*is not supported by this tensorrt | gpus do not support
        fmha can only be enabled on | fmha cannot be enabled on | fmha cannot be enabled except on
        no kernel image is available | not supported*compute capability | requires*compute capability
        only supported on*compute capability | only supported on sm | only supported on*gpus
        not supported*pre-ampere | not supported*pre-hopper | not supported*pre-ada | arch unsupported
        unsupported*arch*gemm | not supported on*gpu | _status_arch_mismatch | invalid device function
        unsupported gpu | only supports ampere | not supported in this architecture | requires sm_""",
    ),
    Cause(
        Reason.INVALID_SPEC,
        "world_size must equal to",
        remedy="Make the tensor, pipeline and context sizes of spec.parallelism multiply to the number of ranks.",
    ),
    Cause(
        Reason.WORLD_SIZE_MISMATCH,
        """engine world size*!= | mpi size*!= | failed: mpisize == | world size*does not match
        failed*worldsize == | world size*must be equal | world_size*mismatch | not enough slots available
        communicator size*must match | number of*ranks*does not match | failed*worldsize is expected to be""",
    ),
    Cause(
        Reason.ADAPTER_MISMATCH,
        """invalid low_rank | lora_weights has to | lora weights are unspecified | lora task*not found
        lora module*not enabled | lora*rank*exceeds | lora rank*is greater than | size mismatch for*lora_
        target modules*not found in the base model | error*max_lora_rank | lora*unsupported module
        invalid lora | failed*adapter*size | failed*peft cache | lora*not compatible | unknown lora module
        error*lora_target_modules | expected target modules in*but received | lora is not enabled""",
    ),
    Cause(
        Reason.LIMIT_EXCEEDED,
        "tensor volume exceeds | exceeds*maximum*tensor volume | volume*exceeds*2147483647 | exceeds*2^31",
        remedy="Lower spec.limits.maxNumTokens or maxBatchSize: a tensor may hold at most 2^31 - 1 elements.",
    ),
    Cause(
        Reason.LIMIT_EXCEEDED,
        """exceeds the engine or specified limit | length*exceeds max | length*exceeds the max
        tokens*exceeds max | tokens*exceeds the | batch size*exceeds | beam width*exceeds
        should not exceed max_ | not satisfy any optimization profile | engine supports [min, opt, max]
        failed*beamwidth <= | beam width*is larger than | failed*batchsize <= | failed*<= maxsequencelength
        failed*<= maxinputlen | failed*<= mmax | is longer than the maximum model length
        failed*is larger than max | failed*is greater than max""",
        meaning="A request is beyond a limit of the engine",
        remedy="Raise the limit in spec.limits and build again, or send less.",
    ),
    Cause(
        Reason.INVALID_SPEC,
        """not divisible | must be divisible | should be divisible | not evenly divisible | cannot be split into
        must be a multiple of | must be multiple of | is not supported by mmha | must be a power of
        error*% tp_size | error*% mapping.tp_size""",
        remedy="Choose a spec.parallelism and a spec.quantization.groupSize that divide the model's shapes. "
        "`enginebuild check` names the nearest that do.",
    ),
    Cause(
        Reason.UNSUPPORTED_MODEL,
        """unsupported quantization_config | unsupported quantization config | unsupported quant_method
        unknown quantization type | unknown quantization method | unsupported quantization method
        unsupported quant mode | unsupported quant algo | unsupported quant_algo""",
        meaning="The checkpoint is quantized in a way that its loader does not read",
        remedy="Build from the unquantized original, with a spec.quantization.format that `enginebuild check` accepts.",
    ),
    Cause(
        Reason.INVALID_SPEC,
        """inflightbatching requires gpt attention | lora is not supported on | trtllm-build: error:
        fmha cannot be enabled because | fmha doesn't work with | fmha doesn't support | unsupported quant
        fmha must be used together | error*is not supported with | error*is not compatible with
        error*cannot be used together | error*cannot be enabled*together | error*unsupported group size""",
    ),
    Cause(
        Reason.INVALID_SPEC,
        "error*trust_remote_code=true | error*contains custom code",
        remedy="Read the model's code, then set spec.model.trustRemoteCode.",
    ),
    Cause(
        Reason.UNSUPPORTED_MODEL,
        "does not recognize this architecture | unrecognized model in | unrecognized configuration class",
        meaning="The image's transformers does not know the model's type",
        remedy=f"{NEWER_IMAGE} For a model that brings its own code, set spec.model.trustRemoteCode.",
    ),
    Cause(
        Reason.UNSUPPORTED_MODEL,
        """unsupported model | is not supported in trt-llm | architecture*is not supported
        architectures*are not supported | unknown architecture | model type*not supported | unknown model type
        error*`rope_scaling` must be a dictionary | error*unknown rope | error*unsupported*activation
        error: unsupported architecture""",
        meaning="This release of the library does not support the model's architecture",
        remedy="Choose a supported model, another spec.output, or a release that lists the architecture.",
    ),
    Cause(
        Reason.UNSUPPORTED_MODEL,
        "error: 'nonetype' object has no attribute",
        meaning="The converter missed a weight, as old ones do with the lm_head of a model with tied embeddings",
        remedy=NEWER_IMAGE,
        after=Phrases("model_weights_loader.py"),
    ),
    Cause(
        Reason.UNSUPPORTED_MODEL,
        "keyerror: 'lm_head.weight' | not contain tensor lm_head | not provided tensors:{'lm_head.weight'}",
        meaning="The converter wants an lm_head, which a model with tied embeddings does not have",
        remedy=NEWER_IMAGE,
    ),
    Cause(
        Reason.SOURCE_NOT_FOUND,
        """repositorynotfounderror | revisionnotfounderror | repository not found for url | datasetnotfounderror
        is not a local folder and is not a valid model identifier | not a valid git identifier""",
    ),
    Cause(
        Reason.SOURCE_ACCESS_DENIED,
        """gatedrepoerror | cannot access gated repo | trying to access a gated repo | 401 client error
        403 client error | error*401*unauthorized | error*403*forbidden | error*invalid user token
        error*(accessdenied) | invalidaccesskeyid | signaturedoesnotmatch | error*expiredtoken
        unable to locate credentials | access to model*is restricted | localtokennotfounderror
        invalid credentials in authorization | permission denied*.safetensors | permission denied*config.json""",
    ),
    Cause(
        Reason.SOURCE_NOT_FOUND,
        "certificate_verify_failed | offlinemodeisenabled | error*outgoing traffic has been disabled",
        meaning="The source cannot be reached with these settings",
        remedy="Check the mirror, proxy and CA settings. Stages run offline, so name every input in the spec.",
    ),
    Cause(
        Reason.SOURCE_NOT_FOUND,
        """error*couldn't connect to 'http | error*httpsconnectionpool | localentrynotfounderror
        429 client error | error*429 too many requests | error: 50* server error | error: server error '50
        httpx.*error | error*incompleteread | endpointconnectionerror | cannot download from
        error*cas service error""",
        meaning="The source cannot be reached",
        remedy="Retry. If it recurs, check the mirror, proxy and CA settings.",
        retryable=True,
    ),
    Cause(
        Reason.SOURCE_NOT_FOUND,
        """entrynotfounderror | 404 client error | error*404 not found | error*nosuchbucket | error*nosuchkey
        does not appear to have a file named | error*no file named | hfvalidationerror
        error*incorrect path_or_model_id | no such file*.safetensors | no such file*config.json
        error*can't load tokenizer for | error*can't find 'adapter_config.json' | no such file*tokenizer""",
    ),
    Cause(
        Reason.SOURCE_CORRUPT,
        """error while deserializing header | does not contain tensor | required but not provided tensors
        provided but not required tensors | pytorchstreamreader failed | unpicklingerror | invalid load key
        consistency check failed: file | is not a valid json file | unable to load weights from
        error*size mismatch for | size mismatch for*copying a param | not the same shape as the original
        error*missing key(s) in state_dict | parquet magic bytes not found | error*checksum*mismatch
        error*metadataincompletebuffer | error*headertoolarge | error*sentencepiece_processor*parsefromarray
        error: ran out of input | badzipfile | cloned a repository without having git-lfs
        did not match any variant of untagged enum | serialization assertion*magictag""",
        remedy="Download or copy the files again, and check that they are whole and belong to their config.json.",
    ),
    Cause(
        Reason.VALIDATION_FAILED,
        "[failed] rouge | [failed] average ppl | error*accuracy*threshold",
        remedy="Use a wider spec.quantization.format, or more calibration data nearer to your use.",
    ),
    Cause(
        Reason.VALIDATION_FAILED,
        "error*probability tensor contains",
        meaning="The model's logits are not finite",
        remedy=remedy_for(["logits-finite"]),
    ),
    Cause(
        Reason.BUILD_FAILED,
        """uncorrectable ecc error | uncorrectable nvlink error | fallen off the bus | gpu is lost
        busy or unavailable | system not yet initialized | cuda_error_ecc_uncorrectable""",
        meaning="The GPU or its node is faulty or in use",
        remedy="Retry, on another node if you can, and have this one's GPUs checked.",
        retryable=True,
    ),
    Cause(
        Reason.BUILD_FAILED,
        "stale file handle | input/output error | error*transport endpoint is not connected",
        meaning="A volume did not answer",
        remedy="Retry. If it recurs, check the server behind the workspace and source volumes.",
        retryable=True,
    ),
    Cause(
        Reason.COMMUNICATION_FAILED,
        "peer access is not supported | cudaerrorpeeraccessunsupported",
        remedy="Use GPUs that have peer access to each other, or set NCCL_P2P_DISABLE=1 in spec.run.env.",
        retryable=False,
    ),
    Cause(
        Reason.COMMUNICATION_FAILED,
        """nccl error | nccl failure | ncclsystemerror | ncclinternalerror | ncclremoteerror
        ncclunhandledcudaerror | distbackenderror | distnetworkerror | diststoreerror | nccl communicator*abort
        watchdog caught collective operation timeout | nccl warn*connect*failed | nccl warn*connection closed
        nccl warn*no socket interface | nccl warn*completion*error | nccl*timed out | mpi error | mpi_err_
        unable to reliably start one or more daemons | ssh: could not resolve hostname | ssh: connect to host
        host key verification failed | permission denied (publickey | lost communication with a remote daemon
        does not know how to route a message | daemon has unexpectedly failed | kex_exchange_identification
        unable to reach each other | failed to tcp connect to a peer | unable to complete a tcp connection
        btl*connection reset by peer | btl*failed | gloo*connection closed by peer | gloo*connection reset
        an error occurred in mpi_ | mpi_init failed | pmix error: unreachable | ucx*error*endpoint
        error*connection reset by peer | error*connection closed by peer""",
    ),
    KILLED,
)

# Errors that a library recovers from.
HARMLESS = Phrases(
    """skipping tactic | retrying in | trying to resume download | retrying (retry( | will retry | falling back
    fall back to | exception ignored | unable to register cu | failed to open libibverbs | , ignoring
    pip's dependency resolver"""
)

# What follows a failure and says nothing of its cause.
AFTERMATH = Phrases(
    """please check the error log | engine building failed | checkpoint conversion failed | failed to build engine
    mpi_abort was invoked | with errorcode | non-zero exit | non-zero status | childfailederror | calledprocesserror
    brokenprocesspool | terminate called | end of error message | exited on signal | brokenpipeerror
    failed to deserialize cuda engine | error occurred"""
)
