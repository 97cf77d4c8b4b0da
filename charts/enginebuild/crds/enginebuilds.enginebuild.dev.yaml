# Generated from api/enginebuild_api by ./dev generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: enginebuilds.enginebuild.dev
spec:
  group: enginebuild.dev
  scope: Namespaced
  names:
    kind: EngineBuild
    plural: enginebuilds
    singular: enginebuild
    shortNames:
    - eb
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Model
      type: string
      jsonPath: .status.resolved.model
    - name: GPUs
      type: integer
      jsonPath: .status.resolved.gpus
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Turns a model into a validated TensorRT-LLM artifact.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              model:
                properties:
                  huggingFace:
                    properties:
                      repo:
                        description: Repository id, such as HuggingFaceTB/SmolLM2-135M.
                        maxLength: 200
                        pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                        type: string
                      revision:
                        default: main
                        description: Branch, tag or commit. It is resolved again only by a new attempt or a refresh.
                        maxLength: 255
                        minLength: 1
                        type: string
                      tokenSecretRef:
                        properties:
                          name:
                            description: Name of a Secret in the build's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          key:
                            default: token
                            description: Key in that Secret.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                        required:
                        - name
                        type: object
                        description: Access token for a gated or private repository. Only the prepare pod sees it.
                    required:
                    - repo
                    type: object
                    description: A repository on the Hugging Face Hub.
                  volume:
                    properties:
                      claimName:
                        description: A PersistentVolumeClaim in the build's namespace, mounted read-only.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      path:
                        default: .
                        description: Path inside the volume.
                        maxLength: 1024
                        type: string
                    required:
                    - claimName
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .path
                      message: must be relative to the volume's root, without '..'
                      rule: '!self.path.startsWith(''/'') && !(''/'' + self.path + ''/'').contains(''/../'')'
                    description: Files on a volume.
                  s3:
                    properties:
                      uri:
                        description: s3://BUCKET/PREFIX.
                        maxLength: 1024
                        pattern: ^s3://[^/]+(/.*)?$
                        type: string
                      endpoint:
                        maxLength: 253
                        pattern: ^https?://[^/@ ]+/?$
                        type: string
                        description: The server's URL, when it is not Amazon's.
                      region:
                        maxLength: 63
                        pattern: ^[-a-z0-9]+$
                        type: string
                        description: The bucket's region.
                      secretRef:
                        properties:
                          name:
                            description: Name of a Secret in the build's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                        description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Unset, the pod's workload
                          identity is used, if it has one. Only the prepare or publish pod sees either.
                    required:
                    - uri
                    type: object
                    description: Objects in S3.
                  config:
                    type: object
                    description: A config.json alone. The weights are random.
                    x-kubernetes-preserve-unknown-fields: true
                  trustRemoteCode:
                    default: false
                    description: Allow Python code that comes with the model to run.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: set exactly one of huggingFace, volume, s3, config
                  rule: '(has(self.huggingFace) ? 1 : 0) + (has(self.volume) ? 1 : 0) + (has(self.s3) ? 1 : 0) + (has(self.config)
                    ? 1 : 0) == 1'
                description: The model, from exactly one source.
              output:
                enum:
                - TensorRTEngine
                - TensorRTCheckpoint
                - PyTorchCheckpoint
                type: string
                default: TensorRTEngine
                description: 'TensorRTEngine: engines for TensorRT-LLM 1.2.1. TensorRTCheckpoint: the rank files that trtllm-build
                  reads. PyTorchCheckpoint: a Hugging Face checkpoint for TensorRT-LLM 1.3 and later.'
              dtype:
                default: auto
                description: Type of the unquantized weights. auto keeps the model's, except that float32 becomes float16,
                  or bfloat16 with fp8_block or a quantized source.
                enum:
                - auto
                - float16
                - bfloat16
                - float32
                type: string
              quantization:
                properties:
                  format:
                    default: none
                    description: Format of the linear layers. auto mixes formats into the smallest PyTorchCheckpoint that
                      meets validation.maxKlDivergence and maxPerplexityRatio.
                    enum:
                    - none
                    - fp8
                    - fp8_row
                    - fp8_block
                    - int8_sq
                    - int8_wo
                    - nvfp4
                    - w4a8_awq
                    - int4_awq
                    - int4_wo
                    - auto
                    type: string
                  algorithm:
                    enum:
                    - max
                    - gptq
                    type: string
                    description: 'How four-bit weights are rounded. max: to the nearest, as ModelOpt''s presets do. gptq:
                      with searched scales, and each error made up for by later weights. Unset, gptq wherever the builder
                      rounds to four bits.'
                  overrides:
                    description: Other formats for some modules of a PyTorchCheckpoint. The last one that matches counts,
                      and excludeModules beats them all.
                    items:
                      properties:
                        modules:
                          description: Linear layers, named as in excludeModules.
                          items:
                            maxLength: 253
                            minLength: 1
                            type: string
                          maxItems: 128
                          minItems: 1
                          type: array
                        format:
                          description: Their format.
                          enum:
                          - none
                          - fp8
                          - int8_wo
                          - nvfp4
                          - w4a8_awq
                          - int4_awq
                          type: string
                      required:
                      - modules
                      - format
                      type: object
                    maxItems: 64
                    type: array
                  kvCache:
                    default: none
                    description: Format of the KV cache.
                    enum:
                    - none
                    - fp8
                    - int8
                    type: string
                  groupSize:
                    maximum: 4096
                    minimum: 1
                    type: integer
                    description: Weights per scale in the INT4 formats. Unset, it is 128, or 64 where 128 does not divide
                      the model's widths.
                  excludeModules:
                    description: Linear layers to leave unquantized, by Hugging Face's names, with * for any text. The embedding
                      and lm_head always are.
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 128
                    type: array
                  calibration:
                    properties:
                      samples:
                        default: 512
                        description: Number of calibration rows.
                        maximum: 65536
                        minimum: 1
                        type: integer
                      maxLength:
                        default: 512
                        description: Tokens kept of each row.
                        maximum: 1048576
                        minimum: 1
                        type: integer
                      dataset:
                        properties:
                          huggingFace:
                            properties:
                              repo:
                                description: Repository id, such as HuggingFaceTB/SmolLM2-135M.
                                maxLength: 200
                                pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                type: string
                              revision:
                                default: main
                                description: Branch, tag or commit. It is resolved again only by a new attempt or a refresh.
                                maxLength: 255
                                minLength: 1
                                type: string
                              tokenSecretRef:
                                properties:
                                  name:
                                    description: Name of a Secret in the build's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  key:
                                    default: token
                                    description: Key in that Secret.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                required:
                                - name
                                type: object
                                description: Access token for a gated or private repository. Only the prepare pod sees it.
                            required:
                            - repo
                            type: object
                            description: A repository on the Hugging Face Hub.
                          volume:
                            properties:
                              claimName:
                                description: A PersistentVolumeClaim in the build's namespace, mounted read-only.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              path:
                                default: .
                                description: Path inside the volume.
                                maxLength: 1024
                                type: string
                            required:
                            - claimName
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .path
                              message: must be relative to the volume's root, without '..'
                              rule: '!self.path.startsWith(''/'') && !(''/'' + self.path + ''/'').contains(''/../'')'
                            description: Files on a volume.
                          s3:
                            properties:
                              uri:
                                description: s3://BUCKET/PREFIX.
                                maxLength: 1024
                                pattern: ^s3://[^/]+(/.*)?$
                                type: string
                              endpoint:
                                maxLength: 253
                                pattern: ^https?://[^/@ ]+/?$
                                type: string
                                description: The server's URL, when it is not Amazon's.
                              region:
                                maxLength: 63
                                pattern: ^[-a-z0-9]+$
                                type: string
                                description: The bucket's region.
                              secretRef:
                                properties:
                                  name:
                                    description: Name of a Secret in the build's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                required:
                                - name
                                type: object
                                description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Unset, the pod's workload
                                  identity is used, if it has one. Only the prepare or publish pod sees either.
                            required:
                            - uri
                            type: object
                            description: Objects in S3.
                          file:
                            maxLength: 1024
                            minLength: 1
                            type: string
                            description: 'The JSON Lines, JSON, CSV, Parquet or text files to read: a path in the source,
                              with * for any text. Unset, those of the train split for calibration and of the test split for
                              validation, or else all.'
                          column:
                            maxLength: 253
                            minLength: 1
                            type: string
                            description: The column that holds text or chat messages, with dots for a nested one, such as
                              body.messages. Unset, one named text, article, messages or the like.
                          summaryColumn:
                            maxLength: 253
                            minLength: 1
                            type: string
                            description: The column that holds a summary of the text, for ROUGE. Unset, one named highlights
                              or summary.
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of huggingFace, volume, s3
                          rule: '(has(self.huggingFace) ? 1 : 0) + (has(self.volume) ? 1 : 0) + (has(self.s3) ? 1 : 0) ==
                            1'
                        description: Text like that which the model will serve. Unset, Python's language reference.
                      seed:
                        default: 0
                        description: Decides which rows are drawn.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                    type: object
                    description: How ranges are measured.
                type: object
                description: Quantization.
              parallelism:
                properties:
                  tensor:
                    default: 1
                    description: Ranks that share each layer's weights (TP).
                    maximum: 1024
                    minimum: 1
                    type: integer
                  pipeline:
                    default: 1
                    description: Stages that the layers are divided into (PP).
                    maximum: 1024
                    minimum: 1
                    type: integer
                  context:
                    default: 1
                    description: Ranks that share a prompt's tokens (CP).
                    maximum: 1024
                    minimum: 1
                    type: integer
                  moeTensor:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: Ranks that share each expert. Unset, it is tensor / moeExpert.
                  moeExpert:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: Groups that the experts are divided into. Unset, it is tensor / moeTensor, or 1.
                type: object
                x-kubernetes-validations:
                - message: tensor x pipeline x context must be at most 1024
                  rule: self.tensor * self.pipeline * self.context <= 1024
                description: How the model is split over ranks.
              gpu:
                properties:
                  product:
                    maxLength: 63
                    pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                    type: string
                    description: A value of the nvidia.com/gpu.product node label, or the name of a GPU profile in the chart.
                      Unset, an engine takes the chart's default and a checkpoint is built on CPU.
                  count:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: GPUs to build an engine on, when fewer than its ranks. It cannot be run on those, so this
                      needs validation.skip.
                  perNode:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: The most ranks in one pod, each with one GPU unless the build is on CPU. Unset, it is the
                      GPU profile's value or 8, and on CPU all ranks share a pod.
                  memoryLimitGiB:
                    maximum: 4096
                    minimum: 1
                    type: integer
                    description: The most memory that a rank's tensors take on its GPU while it quantizes or validates a checkpoint,
                      for a GPU that others share. TensorRT-LLM does not follow it.
                type: object
                description: The GPUs to build on.
              limits:
                properties:
                  maxBatchSize:
                    default: 32
                    description: Requests in one batch.
                    maximum: 65536
                    minimum: 1
                    type: integer
                  maxInputLen:
                    maximum: 16777216
                    minimum: 1
                    type: integer
                    description: Tokens in a prompt. Unset, it is maxSeqLen less one.
                  maxSeqLen:
                    maximum: 16777216
                    minimum: 2
                    type: integer
                    description: Tokens in a prompt and its output. Unset, it is the model's positions up to 8192, or maxInputLen
                      + 256 when that is too few.
                  maxNumTokens:
                    maximum: 16777216
                    minimum: 1
                    type: integer
                    description: Tokens in one step, over the whole batch. Unset, it is 8192, or maxInputLen when that is
                      more, and at most maxBatchSize x maxSeqLen.
                  maxBeamWidth:
                    default: 1
                    description: Beams per request.
                    maximum: 1024
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .maxInputLen
                  message: must be at most maxSeqLen, which counts the prompt and its output
                  rule: '!has(self.maxInputLen) || !has(self.maxSeqLen) || self.maxInputLen <= self.maxSeqLen'
                description: The sizes that an engine is built for.
              build:
                properties:
                  plugins:
                    properties:
                      attention:
                        default: auto
                        description: The GPT attention plugin. auto takes the model's dtype.
                        enum:
                        - auto
                        - float16
                        - bfloat16
                        - float32
                        - disable
                        type: string
                      gemm:
                        enum:
                        - auto
                        - float16
                        - bfloat16
                        - float32
                        - fp8
                        - nvfp4
                        - disable
                        type: string
                        description: The GEMM plugin. Unset, it is auto, or without adapters disable for fp8 and nvfp4 for
                          nvfp4.
                      lora:
                        enum:
                        - auto
                        - float16
                        - bfloat16
                        - float32
                        - disable
                        type: string
                        description: The LoRA plugin. Unset, it is auto when there are adapters.
                      moe:
                        enum:
                        - auto
                        - float16
                        - bfloat16
                        - float32
                        - disable
                        type: string
                        description: The mixture-of-experts plugin.
                      gemmSwiglu:
                        enum:
                        - fp8
                        - disable
                        type: string
                        description: Fuses the gated MLP's GEMMs with SwiGLU.
                      lowLatencyGemm:
                        enum:
                        - fp8
                        - disable
                        type: string
                        description: FP8 GEMM for small batches.
                      lowLatencyGemmSwiglu:
                        enum:
                        - fp8
                        - disable
                        type: string
                        description: The same, fused with SwiGLU.
                      gemmAllReduce:
                        enum:
                        - float16
                        - bfloat16
                        - disable
                        type: string
                        description: Overlaps a GEMM with the all-reduce that follows it.
                    type: object
                    description: TensorRT-LLM's plugins.
                  contextFmha:
                    properties:
                      enabled:
                        default: true
                        description: Fused attention over the prompt.
                        type: boolean
                      paged:
                        type: boolean
                        description: Let it read the paged KV cache, for chunked context and KV reuse. Unset, it is on where
                          the other settings allow, and off with context parallelism.
                      fp8:
                        type: boolean
                        description: Compute it in FP8. Unset, it is on where the quantization and the GPU allow.
                      fp32Accumulation:
                        default: false
                        description: Accumulate in float32. This applies at run time, so it does not change the engine.
                        type: boolean
                    type: object
                    description: Attention over the prompt.
                  removeInputPadding:
                    type: boolean
                    description: Pack a batch's tokens. Unset, it is on when the attention plugin is.
                  kvCacheType:
                    enum:
                    - paged
                    - continuous
                    - disabled
                    type: string
                    description: Layout of the KV cache. With disabled, a request gets one token. Unset, it is paged with
                      the attention plugin and continuous without.
                  tokensPerBlock:
                    maximum: 4096
                    minimum: 1
                    type: integer
                    description: 'Tokens in a block of the paged KV cache: a power of two. Unset, 32.'
                  fusedMlp:
                    type: boolean
                    description: Fuse the gated MLP's two input GEMMs. Unset, it is on.
                  reduceFusion:
                    type: boolean
                    description: Fuse the all-reduce with the norm that follows it. Unset, it is off.
                  logits:
                    properties:
                      dtype:
                        enum:
                        - float16
                        - float32
                        type: string
                        description: Type of the logits. Unset, float32.
                      gatherContext:
                        default: false
                        description: Return the logits of every prompt token. Not with speculative decoding.
                        type: boolean
                      gatherGeneration:
                        default: false
                        description: Return the logits of every generated token.
                        type: boolean
                    type: object
                    description: The logits that the engine returns.
                  multipleProfiles:
                    type: boolean
                    description: Optimize for several batch sizes. The build takes longer.
                  optNumTokens:
                    maximum: 16777216
                    minimum: 1
                    type: integer
                    description: The tokens per step to optimize for. Not with multipleProfiles.
                  refit:
                    default: false
                    description: Make an engine whose weights can be replaced.
                    type: boolean
                  timingCache:
                    default: true
                    description: Reuse TensorRT's kernel timings from earlier builds with the same GPU and image.
                    type: boolean
                  extraArgs:
                    description: More flags for trtllm-build, each written in full, with each flag and value an item of its
                      own. They cannot set a path or what a field sets.
                    items:
                      maxLength: 256
                      type: string
                    maxItems: 64
                    type: array
                type: object
                description: Options of trtllm-build.
              speculative:
                properties:
                  lookahead:
                    properties:
                      windowSize:
                        default: 5
                        description: Positions that are guessed in each step.
                        maximum: 256
                        minimum: 1
                        type: integer
                      ngramSize:
                        default: 5
                        description: Length of the guessed n-grams.
                        maximum: 256
                        minimum: 1
                        type: integer
                      verificationSetSize:
                        default: 5
                        description: Guesses that are verified in each step.
                        maximum: 256
                        minimum: 0
                        type: integer
                    type: object
                    description: Lookahead decoding. The engine's draft length follows from it.
                required:
                - lookahead
                type: object
                description: Speculative decoding.
              lora:
                properties:
                  adapters:
                    description: Adapters in PEFT's format. A request selects one by its position.
                    items:
                      properties:
                        huggingFace:
                          properties:
                            repo:
                              description: Repository id, such as HuggingFaceTB/SmolLM2-135M.
                              maxLength: 200
                              pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                              type: string
                            revision:
                              default: main
                              description: Branch, tag or commit. It is resolved again only by a new attempt or a refresh.
                              maxLength: 255
                              minLength: 1
                              type: string
                            tokenSecretRef:
                              properties:
                                name:
                                  description: Name of a Secret in the build's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                                key:
                                  default: token
                                  description: Key in that Secret.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                              required:
                              - name
                              type: object
                              description: Access token for a gated or private repository. Only the prepare pod sees it.
                          required:
                          - repo
                          type: object
                          description: A repository on the Hugging Face Hub.
                        volume:
                          properties:
                            claimName:
                              description: A PersistentVolumeClaim in the build's namespace, mounted read-only.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            path:
                              default: .
                              description: Path inside the volume.
                              maxLength: 1024
                              type: string
                          required:
                          - claimName
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .path
                            message: must be relative to the volume's root, without '..'
                            rule: '!self.path.startsWith(''/'') && !(''/'' + self.path + ''/'').contains(''/../'')'
                          description: Files on a volume.
                        s3:
                          properties:
                            uri:
                              description: s3://BUCKET/PREFIX.
                              maxLength: 1024
                              pattern: ^s3://[^/]+(/.*)?$
                              type: string
                            endpoint:
                              maxLength: 253
                              pattern: ^https?://[^/@ ]+/?$
                              type: string
                              description: The server's URL, when it is not Amazon's.
                            region:
                              maxLength: 63
                              pattern: ^[-a-z0-9]+$
                              type: string
                              description: The bucket's region.
                            secretRef:
                              properties:
                                name:
                                  description: Name of a Secret in the build's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                              required:
                              - name
                              type: object
                              description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Unset, the pod's workload
                                identity is used, if it has one. Only the prepare or publish pod sees either.
                          required:
                          - uri
                          type: object
                          description: Objects in S3.
                        name:
                          description: What reports call the adapter.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9_.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of huggingFace, volume, s3
                        rule: '(has(self.huggingFace) ? 1 : 0) + (has(self.volume) ? 1 : 0) + (has(self.s3) ? 1 : 0) == 1'
                    maxItems: 16
                    minItems: 1
                    type: array
                  maxRank:
                    maximum: 4096
                    minimum: 1
                    type: integer
                    description: The largest rank that the engine takes. Unset, the adapters' largest.
                  targetModules:
                    items:
                      maxLength: 32
                      type: string
                    maxItems: 32
                    minItems: 1
                    type: array
                    description: Modules that take adapters, by TensorRT-LLM's names, such as attn_q. Unset, the adapters'
                      own.
                  merge:
                    default: false
                    description: Fold the one adapter into the weights, before quantizing. The artifact then takes no adapters.
                    type: boolean
                required:
                - adapters
                type: object
                x-kubernetes-validations:
                - fieldPath: .adapters
                  message: must each have their own name
                  rule: self.adapters.all(a, self.adapters.exists_one(b, b.name == a.name))
                description: LoRA adapters that come with the artifact, or one to merge.
              diffusion:
                properties:
                  checkpointFile:
                    maxLength: 255
                    minLength: 1
                    type: string
                    description: The .pt or .safetensors file to read, where the model's source holds several.
                  imageSize:
                    default: 512
                    description: Side of the image, in pixels.
                    maximum: 4096
                    minimum: 8
                    type: integer
                  patchSize:
                    default: 2
                    description: 'Side of a patch, in latents: the 2 of DiT-XL/2.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  hiddenSize:
                    default: 1152
                    description: Width of the transformer.
                    maximum: 65536
                    minimum: 1
                    type: integer
                  layers:
                    default: 28
                    description: Blocks of the transformer.
                    maximum: 1024
                    minimum: 1
                    type: integer
                  heads:
                    default: 16
                    description: Attention heads.
                    maximum: 1024
                    minimum: 1
                    type: integer
                  mlpRatio:
                    default: 4.0
                    description: Width of a block's MLP, over hiddenSize.
                    maximum: 64
                    minimum: 1
                    type: number
                  classes:
                    default: 1000
                    description: Class labels, without the one for no class.
                    maximum: 16777216
                    minimum: 1
                    type: integer
                  guidanceScale:
                    default: 4.0
                    description: Strength of classifier-free guidance. It is built into the artifact.
                    maximum: 100
                    minimum: 1
                    type: number
                  vae:
                    properties:
                      huggingFace:
                        properties:
                          repo:
                            description: Repository id, such as HuggingFaceTB/SmolLM2-135M.
                            maxLength: 200
                            pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                            type: string
                          revision:
                            default: main
                            description: Branch, tag or commit. It is resolved again only by a new attempt or a refresh.
                            maxLength: 255
                            minLength: 1
                            type: string
                          tokenSecretRef:
                            properties:
                              name:
                                description: Name of a Secret in the build's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              key:
                                default: token
                                description: Key in that Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                            required:
                            - name
                            type: object
                            description: Access token for a gated or private repository. Only the prepare pod sees it.
                        required:
                        - repo
                        type: object
                        description: A repository on the Hugging Face Hub.
                      volume:
                        properties:
                          claimName:
                            description: A PersistentVolumeClaim in the build's namespace, mounted read-only.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          path:
                            default: .
                            description: Path inside the volume.
                            maxLength: 1024
                            type: string
                        required:
                        - claimName
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .path
                          message: must be relative to the volume's root, without '..'
                          rule: '!self.path.startsWith(''/'') && !(''/'' + self.path + ''/'').contains(''/../'')'
                        description: Files on a volume.
                      s3:
                        properties:
                          uri:
                            description: s3://BUCKET/PREFIX.
                            maxLength: 1024
                            pattern: ^s3://[^/]+(/.*)?$
                            type: string
                          endpoint:
                            maxLength: 253
                            pattern: ^https?://[^/@ ]+/?$
                            type: string
                            description: The server's URL, when it is not Amazon's.
                          region:
                            maxLength: 63
                            pattern: ^[-a-z0-9]+$
                            type: string
                            description: The bucket's region.
                          secretRef:
                            properties:
                              name:
                                description: Name of a Secret in the build's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - name
                            type: object
                            description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Unset, the pod's workload
                              identity is used, if it has one. Only the prepare or publish pod sees either.
                        required:
                        - uri
                        type: object
                        description: Objects in S3.
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of huggingFace, volume, s3
                      rule: '(has(self.huggingFace) ? 1 : 0) + (has(self.volume) ? 1 : 0) + (has(self.s3) ? 1 : 0) == 1'
                    description: The AutoencoderKL that turns latents into images. Unset, stabilityai/sd-vae-ft-mse on the
                      Hub.
                  vaeBatchSize:
                    default: 8
                    description: Images in one batch of the VAE decoder's plan.
                    maximum: 1024
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .imageSize
                  message: must be a multiple of 8 x patchSize
                  rule: self.imageSize % (8 * self.patchSize) == 0
                - fieldPath: .heads
                  message: must divide hiddenSize
                  rule: self.hiddenSize % self.heads == 0
                description: Set when the model is a diffusion transformer (DiT). The defaults are DiT-XL/2 at 512 px.
              preflight:
                properties:
                  waive:
                    description: Ids of rules whose errors count as warnings.
                    items:
                      maxLength: 63
                      type: string
                    maxItems: 64
                    type: array
                type: object
                description: Exceptions to the rules that refuse a build.
              validation:
                properties:
                  skip:
                    default: false
                    description: Run no check. The status and the manifest say that the artifact is unvalidated.
                    type: boolean
                  prompts:
                    items:
                      maxLength: 4096
                      minLength: 1
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                    description: Texts that the artifact and the source continue, cut to fit the model and the limits. Unset,
                      three built-in ones.
                  dataset:
                    properties:
                      huggingFace:
                        properties:
                          repo:
                            description: Repository id, such as HuggingFaceTB/SmolLM2-135M.
                            maxLength: 200
                            pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                            type: string
                          revision:
                            default: main
                            description: Branch, tag or commit. It is resolved again only by a new attempt or a refresh.
                            maxLength: 255
                            minLength: 1
                            type: string
                          tokenSecretRef:
                            properties:
                              name:
                                description: Name of a Secret in the build's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              key:
                                default: token
                                description: Key in that Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                            required:
                            - name
                            type: object
                            description: Access token for a gated or private repository. Only the prepare pod sees it.
                        required:
                        - repo
                        type: object
                        description: A repository on the Hugging Face Hub.
                      volume:
                        properties:
                          claimName:
                            description: A PersistentVolumeClaim in the build's namespace, mounted read-only.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          path:
                            default: .
                            description: Path inside the volume.
                            maxLength: 1024
                            type: string
                        required:
                        - claimName
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .path
                          message: must be relative to the volume's root, without '..'
                          rule: '!self.path.startsWith(''/'') && !(''/'' + self.path + ''/'').contains(''/../'')'
                        description: Files on a volume.
                      s3:
                        properties:
                          uri:
                            description: s3://BUCKET/PREFIX.
                            maxLength: 1024
                            pattern: ^s3://[^/]+(/.*)?$
                            type: string
                          endpoint:
                            maxLength: 253
                            pattern: ^https?://[^/@ ]+/?$
                            type: string
                            description: The server's URL, when it is not Amazon's.
                          region:
                            maxLength: 63
                            pattern: ^[-a-z0-9]+$
                            type: string
                            description: The bucket's region.
                          secretRef:
                            properties:
                              name:
                                description: Name of a Secret in the build's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - name
                            type: object
                            description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Unset, the pod's workload
                              identity is used, if it has one. Only the prepare or publish pod sees either.
                        required:
                        - uri
                        type: object
                        description: Objects in S3.
                      file:
                        maxLength: 1024
                        minLength: 1
                        type: string
                        description: 'The JSON Lines, JSON, CSV, Parquet or text files to read: a path in the source, with
                          * for any text. Unset, those of the train split for calibration and of the test split for validation,
                          or else all.'
                      column:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: The column that holds text or chat messages, with dots for a nested one, such as body.messages.
                          Unset, one named text, article, messages or the like.
                      summaryColumn:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: The column that holds a summary of the text, for ROUGE. Unset, one named highlights or
                          summary.
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of huggingFace, volume, s3
                      rule: '(has(self.huggingFace) ? 1 : 0) + (has(self.volume) ? 1 : 0) + (has(self.s3) ? 1 : 0) == 1'
                    description: Evaluation text. Unset, rows that are held out of the calibration data. A row that calibration
                      uses is never evaluated.
                  tokens:
                    maximum: 1048576
                    minimum: 128
                    type: integer
                    description: Tokens of the evaluation rows to score. Unset, an eighth of the calibration's samples x maxLength,
                      from 2048 to 8192, and 2048 for a build that does not calibrate.
                  questions:
                    properties:
                      huggingFace:
                        properties:
                          repo:
                            description: Repository id, such as HuggingFaceTB/SmolLM2-135M.
                            maxLength: 200
                            pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                            type: string
                          revision:
                            default: main
                            description: Branch, tag or commit. It is resolved again only by a new attempt or a refresh.
                            maxLength: 255
                            minLength: 1
                            type: string
                          tokenSecretRef:
                            properties:
                              name:
                                description: Name of a Secret in the build's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              key:
                                default: token
                                description: Key in that Secret.
                                maxLength: 253
                                pattern: ^[-._a-zA-Z0-9]+$
                                type: string
                            required:
                            - name
                            type: object
                            description: Access token for a gated or private repository. Only the prepare pod sees it.
                        required:
                        - repo
                        type: object
                        description: A repository on the Hugging Face Hub.
                      volume:
                        properties:
                          claimName:
                            description: A PersistentVolumeClaim in the build's namespace, mounted read-only.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          path:
                            default: .
                            description: Path inside the volume.
                            maxLength: 1024
                            type: string
                        required:
                        - claimName
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .path
                          message: must be relative to the volume's root, without '..'
                          rule: '!self.path.startsWith(''/'') && !(''/'' + self.path + ''/'').contains(''/../'')'
                        description: Files on a volume.
                      s3:
                        properties:
                          uri:
                            description: s3://BUCKET/PREFIX.
                            maxLength: 1024
                            pattern: ^s3://[^/]+(/.*)?$
                            type: string
                          endpoint:
                            maxLength: 253
                            pattern: ^https?://[^/@ ]+/?$
                            type: string
                            description: The server's URL, when it is not Amazon's.
                          region:
                            maxLength: 63
                            pattern: ^[-a-z0-9]+$
                            type: string
                            description: The bucket's region.
                          secretRef:
                            properties:
                              name:
                                description: Name of a Secret in the build's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - name
                            type: object
                            description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Unset, the pod's workload
                              identity is used, if it has one. Only the prepare or publish pod sees either.
                        required:
                        - uri
                        type: object
                        description: Objects in S3.
                      file:
                        maxLength: 1024
                        minLength: 1
                        type: string
                        description: 'The JSON Lines, JSON, CSV, Parquet or text files to read: a path in the source, with
                          * for any text. Unset, those of the train split for calibration and of the test split for validation,
                          or else all.'
                      type:
                        enum:
                        - multiple_choice
                        - exact_match
                        type: string
                        description: 'multiple_choice: the answer is the likeliest of the row''s choices. exact_match: it
                          is the text that the model writes. Unset, a row is multiple choice if it has choices.'
                      questionColumn:
                        default: question
                        description: The column of questions, with dots for a nested one.
                        maxLength: 253
                        minLength: 1
                        type: string
                      choicesColumn:
                        maxLength: 253
                        minLength: 1
                        type: string
                        description: The column with each question's list of choices. Unset, one named choices, if there is
                          one.
                      answerColumn:
                        default: answer
                        description: 'The column of right answers: a choice''s text, its index from 0 or its letter. For exact
                          match, a text or a list of texts.'
                        maxLength: 253
                        minLength: 1
                        type: string
                      template:
                        default: '{question}'
                        description: The prompt, as plain text, with {question} where the question goes.
                        maxLength: 16384
                        pattern: \{question\}
                        type: string
                      samples:
                        default: 20000
                        description: The most questions to ask. Of more, so many are drawn.
                        maximum: 100000
                        minimum: 1
                        type: integer
                      newTokens:
                        default: 32
                        description: 'For exact match: the most tokens in an answer.'
                        maximum: 1024
                        minimum: 1
                        type: integer
                      stop:
                        default:
                        - '

                          '
                        description: 'For exact match: an answer ends before any of these, or at an end token.'
                        items:
                          maxLength: 256
                          minLength: 1
                          type: string
                        maxItems: 16
                        type: array
                      ignoreCase:
                        default: false
                        description: 'For exact match: compare in lower case.'
                        type: boolean
                      maxAccuracyDrop:
                        maximum: 1
                        minimum: 0
                        type: number
                        description: Bound on the source's accuracy less the artifact's, where 0.01 is one percentage point.
                          Unset, it is 0.02 plus two standard errors of the drop, as far as half of the source's accuracy.
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of huggingFace, volume, s3
                      rule: '(has(self.huggingFace) ? 1 : 0) + (has(self.volume) ? 1 : 0) + (has(self.s3) ? 1 : 0) == 1'
                    description: Your own questions, on which accuracy is compared with the source's. Unset, none are asked.
                  newTokens:
                    default: 16
                    description: Tokens to generate for each prompt, where the limits allow.
                    maximum: 1024
                    minimum: 1
                    type: integer
                  beams:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: Beams in the checks of beam search and ROUGE. Unset, limits.maxBeamWidth, or 1 with lookahead.
                  sampling:
                    properties:
                      temperature:
                        default: 0.8
                        description: What the logits are divided by.
                        maximum: 100
                        minimum: 0.01
                        type: number
                      topK:
                        default: 100
                        description: Draw from this many of the best tokens.
                        maximum: 1024
                        minimum: 1
                        type: integer
                      topP:
                        default: 0.8
                        description: Of those, draw from the best that hold this probability.
                        maximum: 1
                        minimum: 0.01
                        type: number
                      seed:
                        default: 0
                        description: Seed of the draws.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                    type: object
                    description: The check of sampled text. Unset, it runs for an engine and not for a checkpoint.
                  longPrompts:
                    properties:
                      count:
                        default: 1
                        description: How many. 0 turns the check off.
                        maximum: 16
                        minimum: 0
                        type: integer
                      tokens:
                        maximum: 16777216
                        minimum: 1
                        type: integer
                        description: Tokens in each. Unset, the most that the limits and the model allow.
                    type: object
                    description: The check of long prompts. Unset, it runs for an engine and not for a checkpoint.
                  rouge:
                    properties:
                      against:
                        default: source
                        description: 'source: what transformers writes with the source model. summaries: the data set''s own.'
                        enum:
                        - source
                        - summaries
                        type: string
                      minScore:
                        maximum: 100
                        minimum: 0
                        type: number
                        description: Least mean ROUGE-1 F-measure, from 0 to 100. Unset, the bound follows from the format,
                          and against summaries from the source's own score.
                      samples:
                        default: 8
                        description: Rows of the evaluation data to summarize.
                        maximum: 64
                        minimum: 1
                        type: integer
                      promptTokens:
                        maximum: 16777216
                        minimum: 16
                        type: integer
                        description: 'Tokens in each prompt: a row is cut, or filled up with other rows before it. Unset,
                          rows are cut at 1024.'
                      newTokens:
                        default: 100
                        description: Most tokens in a summary, where the limits allow.
                        maximum: 1024
                        minimum: 1
                        type: integer
                    type: object
                    description: The check of summaries. Unset, it does not run.
                  images:
                    properties:
                      labels:
                        items:
                          maximum: 16777216
                          minimum: 0
                          type: integer
                        maxItems: 64
                        minItems: 1
                        type: array
                        description: The class of each image. They are sampled in one batch. Unset, two, or one if the batch
                          is one.
                      steps:
                        default: 50
                        description: Denoising steps.
                        maximum: 1000
                        minimum: 2
                        type: integer
                      seed:
                        default: 0
                        description: Seed of the noise.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      maxError:
                        maximum: 1000
                        minimum: 0
                        type: number
                        description: Bound on the relative error of the artifact's prediction against the source's. Unset,
                          it is 0.03, or 0.15 for bfloat16 and 0.3 for fp8.
                    type: object
                    description: What a DiT samples. Unset, its fields' defaults.
                  runtime:
                    properties:
                      attentionWindow:
                        maximum: 16777216
                        minimum: 1
                        type: integer
                        description: Tokens that each one attends to. Unset, the model's sliding window.
                      chunkedContext:
                        type: boolean
                        description: Read a long prompt limits.maxNumTokens at a time. Unset, it is on when a prompt can be
                          longer than that and the engine has paged context FMHA.
                      multiBlock:
                        default: true
                        description: Spread an engine's attention over a long sequence across GPU blocks.
                        type: boolean
                      kvCacheReuse:
                        type: boolean
                        description: Reuse the keys and values of earlier prompts. Unset, it is on where the artifact allows.
                    type: object
                    description: Options that a server sets at run time. They do not change the artifact.
                  maxKlDivergence:
                    maximum: 1000
                    minimum: 0
                    type: number
                    description: 'Bound on the mean KL divergence of the artifact''s next-token distribution from the source''s.
                      Unset, it is 0.25, or less for a format that loses less: 0.01 without quantization.'
                  minTop1Agreement:
                    maximum: 1
                    minimum: 0
                    type: number
                    description: Least share of the artifact's best tokens that are the source's best, or nearly tied with
                      it. Unset, it follows from the formats, and is 0.95 without quantization.
                  maxWeightError:
                    maximum: 1000
                    minimum: 0
                    type: number
                    description: Bound on any tensor's relative error against the source, after the cast to dtype. Unset,
                      it is 0 for an unquantized tensor, and for a quantized one a little more than plain rounding gives.
                  maxPerplexityRatio:
                    maximum: 1000000000.0
                    minimum: 0
                    type: number
                    description: Bound on the artifact's perplexity divided by the source's, on the evaluation rows and on
                      built-in general text. Unset, it is 1.25, or less for a format that loses less.
                  maxPerplexity:
                    maximum: 1000000000.0
                    minimum: 1
                    type: number
                    description: 'Bound on the artifact''s own perplexity, whatever the source''s is: on the rows of dataset,
                      or without one on built-in general text. Unset, there is none.'
                  maxScoreError:
                    maximum: 1000000000.0
                    minimum: 0
                    type: number
                    description: 'For a score head: the most error of its scores, relative to how much they differ between
                      texts. Unset, it follows the format.'
                  minCosineSimilarity:
                    maximum: 1
                    minimum: 0
                    type: number
                    description: 'For an embedding model: the least mean cosine between its embeddings and the source''s.
                      Unset, it follows the format.'
                  minRankAgreement:
                    maximum: 1
                    minimum: 0
                    type: number
                    description: 'For either: the least share of pairs of texts that it orders as the source does. Unset,
                      it follows the format.'
                  maxScaleFactor:
                    default: 1.5
                    description: The most that an activation or KV cache scale may differ, either way, from the one that the
                      source's ranges on the calibration rows call for.
                    maximum: 1000000000.0
                    minimum: 1
                    type: number
                type: object
                description: The checks that gate Ready.
              cache:
                properties:
                  rebuild:
                    maxLength: 63
                    minLength: 1
                    type: string
                    description: Any text. A new value converts and builds afresh, once, and leaves the stored artifact in
                      place.
                  fullHash:
                    default: false
                    description: Hash the sources and stored results again, even where their sizes and times are unchanged.
                    type: boolean
                type: object
                description: How stored results are reused.
              refresh:
                properties:
                  interval:
                    maxLength: 32
                    minLength: 2
                    pattern: ^([1-9][0-9]{0,2}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$
                    type: string
                    description: How often the sources are looked at, such as 15m, 1h30m or 1d. At least 1m. Unset, only `enginebuild
                      refresh` does that.
                  maxPerplexityRatio:
                    maximum: 1000000000.0
                    minimum: 1
                    type: number
                    description: Bound on a refreshed model's perplexity divided by the last good artifact's, on the same
                      text. Unset, it is 1.25.
                  historyLimit:
                    default: 5
                    description: How many good artifacts status.history keeps. Pruning spares them.
                    maximum: 20
                    minimum: 1
                    type: integer
                  pin:
                    maxLength: 71
                    pattern: ^sha256:[0-9a-f]{64}$
                    type: string
                    description: The digest of an artifact in status.history. While it is set, that is the build's artifact,
                      and the sources are not looked at.
                type: object
                x-kubernetes-validations:
                - fieldPath: .interval
                  message: must be at least 1m
                  rule: '!has(self.interval) || self.interval.contains(''d'') || duration(self.interval) >= duration(''1m'')'
                description: How changes of the sources are followed.
              publish:
                properties:
                  s3:
                    properties:
                      uri:
                        description: s3://BUCKET/PREFIX.
                        maxLength: 1024
                        pattern: ^s3://[^/]+(/.*)?$
                        type: string
                      endpoint:
                        maxLength: 253
                        pattern: ^https?://[^/@ ]+/?$
                        type: string
                        description: The server's URL, when it is not Amazon's.
                      region:
                        maxLength: 63
                        pattern: ^[-a-z0-9]+$
                        type: string
                        description: The bucket's region.
                      secretRef:
                        properties:
                          name:
                            description: Name of a Secret in the build's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                        description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Unset, the pod's workload
                          identity is used, if it has one. Only the prepare or publish pod sees either.
                    required:
                    - uri
                    type: object
                    description: A bucket. Each artifact gets a folder under the prefix.
                  oci:
                    properties:
                      repository:
                        description: REGISTRY/NAME, without a tag.
                        maxLength: 255
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?(/[a-z0-9][-a-z0-9_.]*)+$
                        type: string
                      tag:
                        maxLength: 128
                        pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*$
                        type: string
                        description: Unset, it is the artifact's key.
                      secretRef:
                        properties:
                          name:
                            description: Name of a Secret in the build's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                        description: A Secret of type kubernetes.io/dockerconfigjson. Only the publish pod sees it.
                      plainHttp:
                        default: false
                        description: Speak to the registry without TLS.
                        type: boolean
                      image:
                        properties:
                          base:
                            maxLength: 512
                            type: string
                            description: REGISTRY/NAME:TAG or REGISTRY/NAME@DIGEST of a small image with a shell, which KServe's
                              modelcar needs. Unset, the image holds only the artifact, which is enough for an image volume.
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .base
                          message: must name its registry and a tag or digest, as in registry.example.com/mirror/busybox:1.37
                          rule: '!has(self.base) || self.base.matches(r''^(localhost|[A-Za-z0-9][-A-Za-z0-9]*(\.[-A-Za-z0-9.]*(:[0-9]+)?|:[0-9]+))(/[a-z0-9][-a-z0-9_.]*)+(:[A-Za-z0-9_][-A-Za-z0-9_.]*(@sha256:[0-9a-f]{64})?|@sha256:[0-9a-f]{64})$'')'
                        description: Set, even to {}, the copy is a container image with the files under /models, which Kubernetes
                          mounts as an image volume. Unset, it is an OCI artifact, which containerd does not mount.
                    required:
                    - repository
                    type: object
                    description: An OCI registry.
                  latest:
                    default: false
                    description: Last of all, point the tag `latest`, or the object PREFIX/latest, at the copy. Only a validated
                      artifact is published then.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: set exactly one of s3, oci
                  rule: '(has(self.s3) ? 1 : 0) + (has(self.oci) ? 1 : 0) == 1'
                description: Where the artifact is copied to once it is stored.
              workspace:
                properties:
                  claimName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: The PersistentVolumeClaim that holds downloads, logs and artifacts. Unset, it is the chart's
                      default. A build of several pods needs ReadWriteMany.
                type: object
                description: Where results are stored.
              run:
                properties:
                  image:
                    maxLength: 512
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$
                    type: string
                    description: The builder image of the MPIJob. Unset, it is the chart's CPU or GPU builder.
                  tensorrtLlmVersion:
                    maxLength: 32
                    pattern: ^[0-9]+\.[0-9]+[-.+0-9a-z]*$
                    type: string
                    description: The version of TensorRT-LLM in that image. With an image given by digest, no registry is
                      asked.
                  imagePullSecrets:
                    description: Secrets for pulling the builder images.
                    items:
                      properties:
                        name:
                          description: Name of a Secret in the build's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                  startTimeoutSeconds:
                    maximum: 604800
                    minimum: 1
                    type: integer
                    description: How long pods may take to start. Unset, it is the chart's default.
                  deadlineSeconds:
                    maximum: 31622400
                    minimum: 1
                    type: integer
                    description: How long the build may take over all its retries, without time in a queue or a back-off.
                      Unset, it is the chart's default.
                  silenceTimeoutSeconds:
                    maximum: 31622400
                    minimum: 1
                    type: integer
                    description: How long a running stage may log nothing. Unset, it is the chart's default.
                  maxRetries:
                    maximum: 1000
                    minimum: 0
                    type: integer
                    description: Retries after failures of the build's own that may pass on another try. Unset, it is the
                      chart's default.
                  maxInterruptions:
                    maximum: 1000
                    minimum: 0
                    type: integer
                    description: Retries after an eviction, a preemption, a lost node or a deleted pod or job. Unset, it is
                      the chart's default.
                  ttlSecondsAfterFinished:
                    maximum: 31622400
                    minimum: -1
                    type: integer
                    description: How long finished jobs and pods are kept. -1 keeps them. Unset, it is the chart's default.
                  queueName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: The Kueue LocalQueue that admits the MPIJob. Unset, it is the chart's default, if any.
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                        description: What a pod reserves.
                        maxProperties: 16
                        type: object
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                        description: The most that it may use.
                        maxProperties: 16
                        type: object
                    type: object
                    description: For each MPIJob pod, extra resources such as RDMA included. A resource that is named here
                      replaces the chart's request and limit for it. The operator adds the GPUs.
                  prepareResources:
                    properties:
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                        description: What a pod reserves.
                        maxProperties: 16
                        type: object
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                        description: The most that it may use.
                        maxProperties: 16
                        type: object
                    type: object
                    description: The same, for the prepare pod.
                  sharedMemory:
                    description: The size of /dev/shm in MPIJob pods. Unset, only the pod's memory limit bounds it.
                    x-kubernetes-int-or-string: true
                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                  env:
                    description: Variables of the MPIJob's pods and ranks, as far as the chart's policy allows them.
                    items:
                      properties:
                        name:
                          description: Its name.
                          maxLength: 253
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                        value:
                          default: ''
                          description: Its value, taken literally.
                          maxLength: 4096
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 64
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the MPIJob's nodes need beside the GPU's.
                    maxProperties: 32
                    type: object
                  affinity:
                    properties:
                      nodeAffinity:
                        type: object
                        description: As in a pod.
                        x-kubernetes-preserve-unknown-fields: true
                      podAffinity:
                        type: object
                        description: As in a pod.
                        x-kubernetes-preserve-unknown-fields: true
                      podAntiAffinity:
                        type: object
                        description: As in a pod.
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    description: The affinity of the MPIJob's pods.
                  runtimeClassName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: The RuntimeClass of the MPIJob's pods.
                  tolerations:
                    description: For every pod.
                    items:
                      properties:
                        key:
                          maxLength: 317
                          type: string
                          description: The taint's key. Unset, every taint.
                        operator:
                          enum:
                          - Equal
                          - Exists
                          type: string
                          description: Unset, it is Equal.
                        value:
                          maxLength: 63
                          type: string
                          description: The taint's value.
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                          description: Unset, all.
                        tolerationSeconds:
                          type: integer
                          description: How long a pod stays after a NoExecute taint.
                      type: object
                    maxItems: 32
                    type: array
                  priorityClassName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: The PriorityClass of every pod.
                  labels:
                    additionalProperties:
                      type: string
                    description: For every job and pod.
                    maxProperties: 32
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: For every job and pod.
                    maxProperties: 32
                    type: object
                  serviceAccountName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: The ServiceAccount of the pods that hold credentials, for workload identity. The chart's
                      policy must allow it. MPIJob pods never get it.
                type: object
                description: How the pods run.
              suspend:
                default: false
                description: Stop the running attempt and start no other until this is unset.
                type: boolean
            required:
            - model
            type: object
            description: What to build.
          status:
            properties:
              conditions:
                description: The state of the build.
                items:
                  properties:
                    type:
                      description: Ready, Reconciling, Stalled, Finished, Suspended or ArtifactAvailable.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation that this describes.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that the status describes.
                type: integer
              resolved:
                description: The inputs of the latest attempt, frozen.
                properties:
                  model:
                    type: string
                    description: The model's source, for display.
                  ranks:
                    type: integer
                    description: MPI ranks.
                  gpus:
                    type: integer
                    description: GPUs that the MPIJob requests.
                  gpuProduct:
                    type: string
                    description: The GPU that is asked for.
                  revision:
                    type: string
                    description: The commit that the revision named.
                  sourceDigest:
                    type: string
                    description: Digest of the model's files.
                  adaptersKey:
                    type: string
                    description: Hash of the adapters' files.
                  architecture:
                    type: string
                    description: The architecture in the model's config.json.
                  dtype:
                    enum:
                    - float16
                    - bfloat16
                    - float32
                    type: string
                    description: Type of the unquantized weights.
                  autoFormats:
                    items:
                      type: string
                    type: array
                    description: The formats that auto chooses among, beside none.
                  limits:
                    properties:
                      maxBatchSize:
                        description: Requests in one batch.
                        type: integer
                      maxInputLen:
                        description: Tokens in a prompt.
                        type: integer
                      maxSeqLen:
                        description: Tokens in a prompt and its output.
                        type: integer
                      maxNumTokens:
                        description: Tokens in one step, over the whole batch.
                        type: integer
                      maxBeamWidth:
                        description: Beams per request.
                        type: integer
                    required:
                    - maxBatchSize
                    - maxInputLen
                    - maxSeqLen
                    - maxNumTokens
                    - maxBeamWidth
                    type: object
                    description: The limits passed to trtllm-build.
                  image:
                    type: string
                    description: The MPIJob's image, by digest where a registry gave one.
                  imageScope:
                    type: string
                    description: 'Set when the image is known only by its tag: the run whose results alone may be reused.'
                  tensorrtLlmVersion:
                    type: string
                    description: The version of TensorRT-LLM in that image.
                  modeloptVersion:
                    type: string
                    description: The version of ModelOpt that quantizes, where known.
                  estimates:
                    properties:
                      weightsBytes:
                        description: The largest rank's weights, after quantization.
                        type: integer
                      kvCacheBytes:
                        type: integer
                        description: A rank's KV cache for a full batch at the engine's limits.
                      scratchBytes:
                        type: integer
                        description: A rank's activations in the engine's largest step.
                      gpuBytes:
                        type: integer
                        description: The peak on one GPU.
                      hostBytes:
                        description: The peak of host memory in one pod, which the MPIJob's pods request.
                        type: integer
                      sharedMemoryBytes:
                        description: The part of that in /dev/shm.
                        type: integer
                      diskBytes:
                        description: Downloads, checkpoint and engines in the workspace.
                        type: integer
                    required:
                    - weightsBytes
                    - hostBytes
                    - sharedMemoryBytes
                    - diskBytes
                    type: object
                    description: What the build is expected to need.
                  checkpointKey:
                    type: string
                    description: Hash of all that determines the converted weights.
                  key:
                    type: string
                    description: Hash of all that determines the artifact's files.
                type: object
              attempts:
                description: The latest attempts, oldest first.
                items:
                  properties:
                    number:
                      description: Counts from 1 over the resource's life.
                      type: integer
                    runId:
                      description: Its logs and full report are under runs/RUNID in the workspace.
                      type: string
                    startedAt:
                      description: When it began.
                      format: date-time
                      type: string
                    finishedAt:
                      format: date-time
                      type: string
                      description: When it ended.
                    reason:
                      type: string
                      description: 'How it ended: a reason of the Ready condition, Superseded, or Interrupted.'
                    message:
                      type: string
                      description: How it ended, for people.
                    generation:
                      type: integer
                      description: The last generation that it ran for.
                    inputs:
                      description: What the operator fixed when it began.
                      properties:
                        specKey:
                          description: Hash of the spec. An edit that changes it supersedes the attempt.
                          type: string
                        workspaceClaim:
                          description: The workspace's PersistentVolumeClaim.
                          type: string
                        prepareImage:
                          description: The image of the prepare Job.
                          type: string
                        stageImage:
                          description: The image asked for the MPIJob, before it is resolved to a digest.
                          type: string
                        gpuProduct:
                          type: string
                          description: The GPU product or profile. Absent on CPU.
                        profiledGpu:
                          properties:
                            product:
                              description: The product label or profile name.
                              type: string
                            computeCapability:
                              description: CUDA compute capability, such as 9.0.
                              type: string
                            memoryBytes:
                              description: Memory of one GPU, or of one MIG instance.
                              type: integer
                          required:
                          - product
                          - computeCapability
                          - memoryBytes
                          type: object
                          description: What the chart's GPU profile says that GPU is.
                        perNode:
                          type: integer
                          description: The most ranks in one pod.
                        revision:
                          type: string
                          description: For a retry, the model's commit in the attempt before.
                        resolvedImage:
                          type: string
                          description: For a retry, the MPIJob's image in the attempt before.
                        resolvedVersion:
                          type: string
                          description: For a retry, the version of TensorRT-LLM in that image.
                        imageScope:
                          type: string
                          description: For an image that is known only by its tag, the earlier run that this attempt resumes.
                        imageId:
                          type: string
                          description: For such an image, the ID that the launcher's node gave it.
                      required:
                      - specKey
                      - workspaceClaim
                      - prepareImage
                      - stageImage
                      type: object
                    job:
                      properties:
                        role:
                          description: prepare, publish or refresh for a Job, launcher for the MPIJob.
                          type: string
                        name:
                          description: Name of the Job or MPIJob.
                          type: string
                        state:
                          description: 'The furthest that it was seen to get. Held: it waits for other builds, and does not
                            exist yet.'
                          enum:
                          - Held
                          - Requested
                          - Created
                          - Running
                          type: string
                        requestedAt:
                          description: When the attempt reached this job, or the job left its queue.
                          format: date-time
                          type: string
                        runningAt:
                          format: date-time
                          type: string
                          description: When it was first seen running.
                        queueName:
                          type: string
                          description: The Kueue LocalQueue that admits it.
                        podsKey:
                          type: string
                          description: Hash of spec.run. An edit of it replaces pods that wait.
                        publishKey:
                          type: string
                          description: For the publish Job, a hash of spec.publish.
                      required:
                      - role
                      - name
                      - state
                      - requestedAt
                      type: object
                      description: The job that it runs, or ended in.
                    queuedAt:
                      format: date-time
                      type: string
                      description: Since when it has been queued, while it is.
                    queuedSeconds:
                      type: integer
                      description: Time that it spent in queues that it has left.
                    gpuSeconds:
                      type: integer
                      description: 'Once ended: its GPUs, times the seconds that its MPIJob ran.'
                    retryAt:
                      format: date-time
                      type: string
                      description: When the next attempt follows by itself, if one does.
                  required:
                  - number
                  - runId
                  - startedAt
                  type: object
                type: array
              retries:
                properties:
                  failures:
                    description: Retries after failures of the build's own.
                    type: integer
                  interruptions:
                    description: Retries after evictions, preemptions, and lost nodes, pods or jobs.
                    type: integer
                  spentSeconds:
                    description: What the earlier attempts used of spec.run.deadlineSeconds.
                    type: integer
                type: object
                description: Automatic retries since the last edit or manual retry.
              lastHandledRetry:
                type: string
                description: The last enginebuild.dev/retry annotation that was seen.
              progress:
                properties:
                  stage:
                    description: The running stage.
                    type: string
                  message:
                    description: What it is doing.
                    type: string
                  done:
                    type: integer
                    description: Units finished.
                  total:
                    type: integer
                    description: Units in all.
                  unit:
                    type: string
                    description: What is counted, such as bytes.
                required:
                - stage
                type: object
                description: The running stage. For display only.
              diagnosis:
                properties:
                  stage:
                    type: string
                    description: The stage that failed.
                  rank:
                    type: integer
                    description: The MPI rank that failed first.
                  field:
                    type: string
                    description: The field of the spec that is at fault, where one is.
                  retryable:
                    description: Whether the same spec may pass on another try.
                    type: boolean
                  evidence:
                    type: string
                    description: The log line that shows the cause.
                  remedy:
                    type: string
                    description: What to do.
                type: object
                description: More about the failure of the latest attempt.
              warnings:
                description: What did not stop the build but deserves a look.
                items:
                  type: string
                type: array
              metrics:
                properties:
                  stageSeconds:
                    additionalProperties:
                      type: number
                    description: Wall time of each stage that ran.
                    type: object
                  downloadedBytes:
                    type: integer
                    description: Bytes that prepare downloaded.
                type: object
                description: Times and sizes of the latest attempt.
              validation:
                properties:
                  result:
                    description: Skipped means that the artifact is unvalidated.
                    enum:
                    - Passed
                    - Failed
                    - Skipped
                    type: string
                  runtime:
                    enum:
                    - tensorrt-llm
                    - reference
                    type: string
                    description: What ran the artifact.
                  checks:
                    description: Each check and its figure.
                    items:
                      properties:
                        name:
                          description: Name of the check.
                          type: string
                        result:
                          description: Its verdict.
                          enum:
                          - Passed
                          - Failed
                          - NotRun
                          type: string
                        value:
                          type: number
                          description: The measured figure. Absent when it is not finite.
                        standardError:
                          type: number
                          description: Of a figure that is a mean over rows or questions. The verdict is on the figure itself.
                        threshold:
                          type: number
                          description: The bound that the figure must meet.
                        message:
                          type: string
                          description: What was seen, or why the check did not run.
                      required:
                      - name
                      - result
                      type: object
                    type: array
                  perplexities:
                    items:
                      properties:
                        text:
                          description: The built-in general text, or the evaluation rows.
                          enum:
                          - general
                          - evaluation
                          type: string
                        key:
                          description: Hash of that text.
                          type: string
                        value:
                          type: number
                          description: The perplexity. Absent when it is not finite.
                        tokensPerCharacter:
                          type: number
                          description: For a comparison across tokenizers.
                        withAdapters:
                          items:
                            type: number
                          type: array
                          description: The source's, with each adapter in turn.
                      required:
                      - text
                      - key
                      type: object
                    type: array
                    description: What a refreshed model is compared with.
                required:
                - result
                type: object
                description: The checks of the latest attempt.
              artifact:
                properties:
                  uri:
                    description: pvc://CLAIM/PATH on a cluster, file://PATH from `enginebuild run`.
                    type: string
                  image:
                    type: string
                    description: REPOSITORY@DIGEST, where it was published as a mountable image.
                  path:
                    description: The folder, relative to the workspace.
                    type: string
                  digest:
                    description: Digest over the names and contents of its files.
                    type: string
                  output:
                    enum:
                    - TensorRTEngine
                    - TensorRTCheckpoint
                    - PyTorchCheckpoint
                    type: string
                    description: The kind of artifact.
                  limits:
                    properties:
                      maxBatchSize:
                        description: Requests in one batch.
                        type: integer
                      maxPromptLen:
                        description: Tokens in a prompt, without chunked context.
                        type: integer
                      maxChunkedPromptLen:
                        type: integer
                        description: Tokens in a prompt, with chunked context. Absent where the engine cannot use that.
                      maxSeqLen:
                        description: Tokens in a prompt and its output.
                        type: integer
                      maxNumTokens:
                        description: Tokens in one step, over the whole batch.
                        type: integer
                      maxBeamWidth:
                        description: Beams per request.
                        type: integer
                      maxDraftLen:
                        type: integer
                        description: Draft tokens in a step of speculative decoding.
                      maxLoraRank:
                        type: integer
                        description: The largest rank of an adapter.
                    required:
                    - maxBatchSize
                    - maxPromptLen
                    - maxSeqLen
                    - maxNumTokens
                    - maxBeamWidth
                    type: object
                    description: What an engine really takes, read from its config.json.
                  sizeBytes:
                    description: Size of its files.
                    type: integer
                  bitsPerWeight:
                    type: number
                    description: 'Of a quantized build: the mean over its decoder layers'' matrices, with their scales.'
                  validated:
                    description: Whether its output was checked.
                    type: boolean
                required:
                - uri
                - path
                - digest
                - output
                - sizeBytes
                - validated
                type: object
                description: The last good artifact.
              history:
                items:
                  properties:
                    digest:
                      description: The artifact's digest, as spec.refresh.pin takes it.
                      type: string
                    uri:
                      description: Where it was stored or published.
                      type: string
                    path:
                      description: Its folder, relative to the workspace.
                      type: string
                    time:
                      description: When the build first had it.
                      format: date-time
                      type: string
                    revision:
                      type: string
                      description: The model's commit.
                    sourceDigest:
                      type: string
                      description: Digest of the model's files.
                    adaptersKey:
                      type: string
                      description: Hash of the adapters' files.
                    originKey:
                      type: string
                      description: Hash of where the spec said that the model is.
                    figures:
                      additionalProperties:
                        type: number
                      description: What its main checks measured, by check.
                      type: object
                    perplexities:
                      description: Its own perplexities.
                      items:
                        properties:
                          text:
                            description: The built-in general text, or the evaluation rows.
                            enum:
                            - general
                            - evaluation
                            type: string
                          key:
                            description: Hash of that text.
                            type: string
                          value:
                            type: number
                            description: The perplexity. Absent when it is not finite.
                          tokensPerCharacter:
                            type: number
                            description: For a comparison across tokenizers.
                          withAdapters:
                            items:
                              type: number
                            type: array
                            description: The source's, with each adapter in turn.
                        required:
                        - text
                        - key
                        type: object
                      type: array
                  required:
                  - digest
                  - uri
                  - path
                  - time
                  type: object
                type: array
                description: The latest good artifacts, oldest first.
              refresh:
                properties:
                  lookUps:
                    description: How many have begun over the resource's life.
                    type: integer
                  job:
                    properties:
                      role:
                        description: prepare, publish or refresh for a Job, launcher for the MPIJob.
                        type: string
                      name:
                        description: Name of the Job or MPIJob.
                        type: string
                      state:
                        description: 'The furthest that it was seen to get. Held: it waits for other builds, and does not
                          exist yet.'
                        enum:
                        - Held
                        - Requested
                        - Created
                        - Running
                        type: string
                      requestedAt:
                        description: When the attempt reached this job, or the job left its queue.
                        format: date-time
                        type: string
                      runningAt:
                        format: date-time
                        type: string
                        description: When it was first seen running.
                      queueName:
                        type: string
                        description: The Kueue LocalQueue that admits it.
                      podsKey:
                        type: string
                        description: Hash of spec.run. An edit of it replaces pods that wait.
                      publishKey:
                        type: string
                        description: For the publish Job, a hash of spec.publish.
                    required:
                    - role
                    - name
                    - state
                    - requestedAt
                    type: object
                    description: The Job of the one that is running.
                  checkedAt:
                    format: date-time
                    type: string
                    description: When the latest one ended.
                  result:
                    enum:
                    - Unchanged
                    - Settling
                    - Incomplete
                    - Changed
                    - Failed
                    type: string
                    description: 'What it found. Settling: a change that must be seen once more. Incomplete: the same, where
                      only some of the weight files have changed. Changed: an attempt began.'
                  message:
                    type: string
                    description: What it found, for people.
                  seen:
                    type: string
                    description: Hash of the changed files' sizes and versions.
                  requested:
                    type: boolean
                    description: Whether it answered a request, and not the interval.
                  request:
                    type: string
                    description: The enginebuild.dev/refresh annotation when the latest one began.
                  lastHandledRequest:
                    type: string
                    description: The last such annotation that has been answered.
                type: object
                description: The look-ups of the sources.
            type: object
            description: What happened.
            default:
              observedGeneration: -1
        required:
        - spec
        type: object
