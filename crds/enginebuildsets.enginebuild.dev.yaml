# Generated from api/enginebuild_api by ./dev generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: enginebuildsets.enginebuild.dev
spec:
  group: enginebuild.dev
  scope: Namespaced
  names:
    kind: EngineBuildSet
    plural: enginebuildsets
    singular: enginebuildset
    shortNames:
    - ebs
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Total
      type: integer
      jsonPath: .status.total
    - name: Running
      type: integer
      jsonPath: .status.running
    - name: Succeeded
      type: integer
      jsonPath: .status.succeeded
    - name: Failed
      type: integer
      jsonPath: .status.failed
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
        description: Many EngineBuilds from one template and a matrix.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              template:
                properties:
                  metadata:
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels of each member.
                        type: object
                    type: object
                    description: Metadata of each member.
                  spec:
                    description: Fields of an EngineBuild's spec. Any may be left to the matrix, even model.
                    type: object
                    properties:
                      model:
                        properties:
                          huggingFace:
                            properties:
                              repo:
                                maxLength: 200
                                pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                type: string
                              revision:
                                maxLength: 255
                                minLength: 1
                                type: string
                              tokenSecretRef:
                                properties:
                                  name:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  key:
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                type: object
                            type: object
                          volume:
                            properties:
                              claimName:
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              path:
                                maxLength: 1024
                                type: string
                            type: object
                          s3:
                            properties:
                              uri:
                                maxLength: 1024
                                pattern: ^s3://[^/]+(/.*)?$
                                type: string
                              endpoint:
                                maxLength: 253
                                pattern: ^https?://[^/@ ]+/?$
                                type: string
                              region:
                                maxLength: 63
                                pattern: ^[-a-z0-9]+$
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                type: object
                            type: object
                          config:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          trustRemoteCode:
                            type: boolean
                        type: object
                      output:
                        enum:
                        - TensorRTEngine
                        - TensorRTCheckpoint
                        - PyTorchCheckpoint
                        type: string
                      dtype:
                        enum:
                        - auto
                        - float16
                        - bfloat16
                        - float32
                        type: string
                      quantization:
                        properties:
                          format:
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
                          overrides:
                            items:
                              properties:
                                modules:
                                  items:
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  maxItems: 128
                                  minItems: 1
                                  type: array
                                format:
                                  enum:
                                  - none
                                  - fp8
                                  - int8_wo
                                  - nvfp4
                                  - w4a8_awq
                                  - int4_awq
                                  type: string
                              type: object
                            maxItems: 64
                            type: array
                          kvCache:
                            enum:
                            - none
                            - fp8
                            - int8
                            type: string
                          groupSize:
                            maximum: 4096
                            minimum: 1
                            type: integer
                          excludeModules:
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 128
                            type: array
                          calibration:
                            properties:
                              samples:
                                maximum: 65536
                                minimum: 1
                                type: integer
                              maxLength:
                                maximum: 1048576
                                minimum: 1
                                type: integer
                              dataset:
                                properties:
                                  huggingFace:
                                    properties:
                                      repo:
                                        maxLength: 200
                                        pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                        type: string
                                      revision:
                                        maxLength: 255
                                        minLength: 1
                                        type: string
                                      tokenSecretRef:
                                        properties:
                                          name:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                          key:
                                            maxLength: 253
                                            pattern: ^[-._a-zA-Z0-9]+$
                                            type: string
                                        type: object
                                    type: object
                                  volume:
                                    properties:
                                      claimName:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                      path:
                                        maxLength: 1024
                                        type: string
                                    type: object
                                  s3:
                                    properties:
                                      uri:
                                        maxLength: 1024
                                        pattern: ^s3://[^/]+(/.*)?$
                                        type: string
                                      endpoint:
                                        maxLength: 253
                                        pattern: ^https?://[^/@ ]+/?$
                                        type: string
                                      region:
                                        maxLength: 63
                                        pattern: ^[-a-z0-9]+$
                                        type: string
                                      secretRef:
                                        properties:
                                          name:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                        type: object
                                    type: object
                                  file:
                                    maxLength: 1024
                                    minLength: 1
                                    type: string
                                  column:
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  summaryColumn:
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                type: object
                              seed:
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                            type: object
                        type: object
                      parallelism:
                        properties:
                          tensor:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          pipeline:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          context:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          moeTensor:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          moeExpert:
                            maximum: 1024
                            minimum: 1
                            type: integer
                        type: object
                      gpu:
                        properties:
                          product:
                            maxLength: 63
                            pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                            type: string
                          count:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          perNode:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          memoryLimitGiB:
                            maximum: 4096
                            minimum: 1
                            type: integer
                        type: object
                      limits:
                        properties:
                          maxBatchSize:
                            maximum: 65536
                            minimum: 1
                            type: integer
                          maxInputLen:
                            maximum: 16777216
                            minimum: 1
                            type: integer
                          maxSeqLen:
                            maximum: 16777216
                            minimum: 2
                            type: integer
                          maxNumTokens:
                            maximum: 16777216
                            minimum: 1
                            type: integer
                          maxBeamWidth:
                            maximum: 1024
                            minimum: 1
                            type: integer
                        type: object
                      build:
                        properties:
                          plugins:
                            properties:
                              attention:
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
                              lora:
                                enum:
                                - auto
                                - float16
                                - bfloat16
                                - float32
                                - disable
                                type: string
                              moe:
                                enum:
                                - auto
                                - float16
                                - bfloat16
                                - float32
                                - disable
                                type: string
                              gemmSwiglu:
                                enum:
                                - fp8
                                - disable
                                type: string
                              lowLatencyGemm:
                                enum:
                                - fp8
                                - disable
                                type: string
                              lowLatencyGemmSwiglu:
                                enum:
                                - fp8
                                - disable
                                type: string
                              gemmAllReduce:
                                enum:
                                - float16
                                - bfloat16
                                - disable
                                type: string
                            type: object
                          contextFmha:
                            properties:
                              enabled:
                                type: boolean
                              paged:
                                type: boolean
                              fp8:
                                type: boolean
                              fp32Accumulation:
                                type: boolean
                            type: object
                          removeInputPadding:
                            type: boolean
                          kvCacheType:
                            enum:
                            - paged
                            - continuous
                            - disabled
                            type: string
                          tokensPerBlock:
                            maximum: 4096
                            minimum: 1
                            type: integer
                          fusedMlp:
                            type: boolean
                          reduceFusion:
                            type: boolean
                          logits:
                            properties:
                              dtype:
                                enum:
                                - float16
                                - float32
                                type: string
                              gatherContext:
                                type: boolean
                              gatherGeneration:
                                type: boolean
                            type: object
                          multipleProfiles:
                            type: boolean
                          optNumTokens:
                            maximum: 16777216
                            minimum: 1
                            type: integer
                          refit:
                            type: boolean
                          timingCache:
                            type: boolean
                          extraArgs:
                            items:
                              maxLength: 256
                              type: string
                            maxItems: 64
                            type: array
                        type: object
                      speculative:
                        properties:
                          lookahead:
                            properties:
                              windowSize:
                                maximum: 256
                                minimum: 1
                                type: integer
                              ngramSize:
                                maximum: 256
                                minimum: 1
                                type: integer
                              verificationSetSize:
                                maximum: 256
                                minimum: 0
                                type: integer
                            type: object
                        type: object
                      lora:
                        properties:
                          adapters:
                            items:
                              properties:
                                huggingFace:
                                  properties:
                                    repo:
                                      maxLength: 200
                                      pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                      type: string
                                    revision:
                                      maxLength: 255
                                      minLength: 1
                                      type: string
                                    tokenSecretRef:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                        key:
                                          maxLength: 253
                                          pattern: ^[-._a-zA-Z0-9]+$
                                          type: string
                                      type: object
                                  type: object
                                volume:
                                  properties:
                                    claimName:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                    path:
                                      maxLength: 1024
                                      type: string
                                  type: object
                                s3:
                                  properties:
                                    uri:
                                      maxLength: 1024
                                      pattern: ^s3://[^/]+(/.*)?$
                                      type: string
                                    endpoint:
                                      maxLength: 253
                                      pattern: ^https?://[^/@ ]+/?$
                                      type: string
                                    region:
                                      maxLength: 63
                                      pattern: ^[-a-z0-9]+$
                                      type: string
                                    secretRef:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                      type: object
                                  type: object
                                name:
                                  maxLength: 63
                                  pattern: ^[a-z0-9]([-a-z0-9_.]*[a-z0-9])?$
                                  type: string
                              type: object
                            maxItems: 16
                            minItems: 1
                            type: array
                          maxRank:
                            maximum: 4096
                            minimum: 1
                            type: integer
                          targetModules:
                            items:
                              maxLength: 32
                              type: string
                            maxItems: 32
                            minItems: 1
                            type: array
                          merge:
                            type: boolean
                        type: object
                      diffusion:
                        properties:
                          checkpointFile:
                            maxLength: 255
                            minLength: 1
                            type: string
                          imageSize:
                            maximum: 4096
                            minimum: 8
                            type: integer
                          patchSize:
                            maximum: 64
                            minimum: 1
                            type: integer
                          hiddenSize:
                            maximum: 65536
                            minimum: 1
                            type: integer
                          layers:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          heads:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          mlpRatio:
                            maximum: 64
                            minimum: 1
                            type: number
                          classes:
                            maximum: 16777216
                            minimum: 1
                            type: integer
                          guidanceScale:
                            maximum: 100
                            minimum: 1
                            type: number
                          vae:
                            properties:
                              huggingFace:
                                properties:
                                  repo:
                                    maxLength: 200
                                    pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                    type: string
                                  revision:
                                    maxLength: 255
                                    minLength: 1
                                    type: string
                                  tokenSecretRef:
                                    properties:
                                      name:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                      key:
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                    type: object
                                type: object
                              volume:
                                properties:
                                  claimName:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  path:
                                    maxLength: 1024
                                    type: string
                                type: object
                              s3:
                                properties:
                                  uri:
                                    maxLength: 1024
                                    pattern: ^s3://[^/]+(/.*)?$
                                    type: string
                                  endpoint:
                                    maxLength: 253
                                    pattern: ^https?://[^/@ ]+/?$
                                    type: string
                                  region:
                                    maxLength: 63
                                    pattern: ^[-a-z0-9]+$
                                    type: string
                                  secretRef:
                                    properties:
                                      name:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                    type: object
                                type: object
                            type: object
                          vaeBatchSize:
                            maximum: 1024
                            minimum: 1
                            type: integer
                        type: object
                      preflight:
                        properties:
                          waive:
                            items:
                              maxLength: 63
                              type: string
                            maxItems: 64
                            type: array
                        type: object
                      validation:
                        properties:
                          skip:
                            type: boolean
                          prompts:
                            items:
                              maxLength: 4096
                              minLength: 1
                              type: string
                            maxItems: 16
                            minItems: 1
                            type: array
                          dataset:
                            properties:
                              huggingFace:
                                properties:
                                  repo:
                                    maxLength: 200
                                    pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                    type: string
                                  revision:
                                    maxLength: 255
                                    minLength: 1
                                    type: string
                                  tokenSecretRef:
                                    properties:
                                      name:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                      key:
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                    type: object
                                type: object
                              volume:
                                properties:
                                  claimName:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  path:
                                    maxLength: 1024
                                    type: string
                                type: object
                              s3:
                                properties:
                                  uri:
                                    maxLength: 1024
                                    pattern: ^s3://[^/]+(/.*)?$
                                    type: string
                                  endpoint:
                                    maxLength: 253
                                    pattern: ^https?://[^/@ ]+/?$
                                    type: string
                                  region:
                                    maxLength: 63
                                    pattern: ^[-a-z0-9]+$
                                    type: string
                                  secretRef:
                                    properties:
                                      name:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                    type: object
                                type: object
                              file:
                                maxLength: 1024
                                minLength: 1
                                type: string
                              column:
                                maxLength: 253
                                minLength: 1
                                type: string
                              summaryColumn:
                                maxLength: 253
                                minLength: 1
                                type: string
                            type: object
                          tokens:
                            maximum: 1048576
                            minimum: 128
                            type: integer
                          questions:
                            properties:
                              huggingFace:
                                properties:
                                  repo:
                                    maxLength: 200
                                    pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                    type: string
                                  revision:
                                    maxLength: 255
                                    minLength: 1
                                    type: string
                                  tokenSecretRef:
                                    properties:
                                      name:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                      key:
                                        maxLength: 253
                                        pattern: ^[-._a-zA-Z0-9]+$
                                        type: string
                                    type: object
                                type: object
                              volume:
                                properties:
                                  claimName:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  path:
                                    maxLength: 1024
                                    type: string
                                type: object
                              s3:
                                properties:
                                  uri:
                                    maxLength: 1024
                                    pattern: ^s3://[^/]+(/.*)?$
                                    type: string
                                  endpoint:
                                    maxLength: 253
                                    pattern: ^https?://[^/@ ]+/?$
                                    type: string
                                  region:
                                    maxLength: 63
                                    pattern: ^[-a-z0-9]+$
                                    type: string
                                  secretRef:
                                    properties:
                                      name:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                    type: object
                                type: object
                              file:
                                maxLength: 1024
                                minLength: 1
                                type: string
                              type:
                                enum:
                                - multiple_choice
                                - exact_match
                                type: string
                              questionColumn:
                                maxLength: 253
                                minLength: 1
                                type: string
                              choicesColumn:
                                maxLength: 253
                                minLength: 1
                                type: string
                              answerColumn:
                                maxLength: 253
                                minLength: 1
                                type: string
                              template:
                                maxLength: 16384
                                pattern: \{question\}
                                type: string
                              samples:
                                maximum: 100000
                                minimum: 1
                                type: integer
                              newTokens:
                                maximum: 1024
                                minimum: 1
                                type: integer
                              stop:
                                items:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                maxItems: 16
                                type: array
                              ignoreCase:
                                type: boolean
                              maxAccuracyDrop:
                                maximum: 1
                                minimum: 0
                                type: number
                            type: object
                          newTokens:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          beams:
                            maximum: 1024
                            minimum: 1
                            type: integer
                          sampling:
                            properties:
                              temperature:
                                maximum: 100
                                minimum: 0.01
                                type: number
                              topK:
                                maximum: 1024
                                minimum: 1
                                type: integer
                              topP:
                                maximum: 1
                                minimum: 0.01
                                type: number
                              seed:
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                            type: object
                          longPrompts:
                            properties:
                              count:
                                maximum: 16
                                minimum: 0
                                type: integer
                              tokens:
                                maximum: 16777216
                                minimum: 1
                                type: integer
                            type: object
                          rouge:
                            properties:
                              against:
                                enum:
                                - source
                                - summaries
                                type: string
                              minScore:
                                maximum: 100
                                minimum: 0
                                type: number
                              samples:
                                maximum: 64
                                minimum: 1
                                type: integer
                              promptTokens:
                                maximum: 16777216
                                minimum: 16
                                type: integer
                              newTokens:
                                maximum: 1024
                                minimum: 1
                                type: integer
                            type: object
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
                              steps:
                                maximum: 1000
                                minimum: 2
                                type: integer
                              seed:
                                maximum: 2147483647
                                minimum: 0
                                type: integer
                              maxError:
                                maximum: 1000
                                minimum: 0
                                type: number
                            type: object
                          runtime:
                            properties:
                              attentionWindow:
                                maximum: 16777216
                                minimum: 1
                                type: integer
                              chunkedContext:
                                type: boolean
                              multiBlock:
                                type: boolean
                              kvCacheReuse:
                                type: boolean
                            type: object
                          maxKlDivergence:
                            maximum: 1000
                            minimum: 0
                            type: number
                          minTop1Agreement:
                            maximum: 1
                            minimum: 0
                            type: number
                          maxWeightError:
                            maximum: 1000
                            minimum: 0
                            type: number
                          maxPerplexityRatio:
                            maximum: 1000000000.0
                            minimum: 0
                            type: number
                          maxPerplexity:
                            maximum: 1000000000.0
                            minimum: 1
                            type: number
                          maxScoreError:
                            maximum: 1000000000.0
                            minimum: 0
                            type: number
                          minCosineSimilarity:
                            maximum: 1
                            minimum: 0
                            type: number
                          minRankAgreement:
                            maximum: 1
                            minimum: 0
                            type: number
                          maxScaleFactor:
                            maximum: 1000000000.0
                            minimum: 1
                            type: number
                        type: object
                      cache:
                        properties:
                          rebuild:
                            maxLength: 63
                            minLength: 1
                            type: string
                          fullHash:
                            type: boolean
                        type: object
                      refresh:
                        properties:
                          interval:
                            maxLength: 32
                            minLength: 2
                            pattern: ^([1-9][0-9]{0,2}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$
                            type: string
                          maxPerplexityRatio:
                            maximum: 1000000000.0
                            minimum: 1
                            type: number
                          historyLimit:
                            maximum: 20
                            minimum: 1
                            type: integer
                          pin:
                            maxLength: 71
                            pattern: ^sha256:[0-9a-f]{64}$
                            type: string
                        type: object
                      publish:
                        properties:
                          s3:
                            properties:
                              uri:
                                maxLength: 1024
                                pattern: ^s3://[^/]+(/.*)?$
                                type: string
                              endpoint:
                                maxLength: 253
                                pattern: ^https?://[^/@ ]+/?$
                                type: string
                              region:
                                maxLength: 63
                                pattern: ^[-a-z0-9]+$
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                type: object
                            type: object
                          oci:
                            properties:
                              repository:
                                maxLength: 255
                                pattern: ^[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?(/[a-z0-9][-a-z0-9_.]*)+$
                                type: string
                              tag:
                                maxLength: 128
                                pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                type: string
                              secretRef:
                                properties:
                                  name:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                type: object
                              plainHttp:
                                type: boolean
                              image:
                                properties:
                                  base:
                                    maxLength: 512
                                    type: string
                                type: object
                            type: object
                          latest:
                            type: boolean
                        type: object
                      workspace:
                        properties:
                          claimName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        type: object
                      run:
                        properties:
                          image:
                            maxLength: 512
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$
                            type: string
                          tensorrtLlmVersion:
                            maxLength: 32
                            pattern: ^[0-9]+\.[0-9]+[-.+0-9a-z]*$
                            type: string
                          imagePullSecrets:
                            items:
                              properties:
                                name:
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                              type: object
                            maxItems: 16
                            type: array
                          startTimeoutSeconds:
                            maximum: 604800
                            minimum: 1
                            type: integer
                          deadlineSeconds:
                            maximum: 31622400
                            minimum: 1
                            type: integer
                          silenceTimeoutSeconds:
                            maximum: 31622400
                            minimum: 1
                            type: integer
                          maxRetries:
                            maximum: 1000
                            minimum: 0
                            type: integer
                          maxInterruptions:
                            maximum: 1000
                            minimum: 0
                            type: integer
                          ttlSecondsAfterFinished:
                            maximum: 31622400
                            minimum: -1
                            type: integer
                          queueName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            properties:
                              requests:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                maxProperties: 16
                                type: object
                              limits:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                maxProperties: 16
                                type: object
                            type: object
                          prepareResources:
                            properties:
                              requests:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                maxProperties: 16
                                type: object
                              limits:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                maxProperties: 16
                                type: object
                            type: object
                          sharedMemory:
                            x-kubernetes-int-or-string: true
                            pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                          env:
                            items:
                              properties:
                                name:
                                  maxLength: 253
                                  pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                  type: string
                                value:
                                  maxLength: 4096
                                  type: string
                              type: object
                            maxItems: 64
                            type: array
                          nodeSelector:
                            additionalProperties:
                              type: string
                            maxProperties: 32
                            type: object
                          affinity:
                            properties:
                              nodeAffinity:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              podAffinity:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              podAntiAffinity:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            type: object
                          runtimeClassName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          tolerations:
                            items:
                              properties:
                                key:
                                  maxLength: 317
                                  type: string
                                operator:
                                  enum:
                                  - Equal
                                  - Exists
                                  type: string
                                value:
                                  maxLength: 63
                                  type: string
                                effect:
                                  enum:
                                  - NoSchedule
                                  - PreferNoSchedule
                                  - NoExecute
                                  type: string
                                tolerationSeconds:
                                  type: integer
                              type: object
                            maxItems: 32
                            type: array
                          priorityClassName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          labels:
                            additionalProperties:
                              type: string
                            maxProperties: 32
                            type: object
                          annotations:
                            additionalProperties:
                              type: string
                            maxProperties: 32
                            type: object
                          serviceAccountName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        type: object
                      suspend:
                        type: boolean
                type: object
                description: What the members have in common.
              matrix:
                description: Each combination of one value from every axis is a member, named SET-VALUE-VALUE. Where two axes
                  set one field, the later wins. A set has at most 500 members.
                items:
                  properties:
                    name:
                      description: What exclude calls it. Members get the label matrix.enginebuild.dev/NAME.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    values:
                      description: Each member has one of these.
                      items:
                        properties:
                          name:
                            description: Its part of a member's name.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          spec:
                            description: Fields of an EngineBuild's spec to lay over the template. Objects are merged; a list,
                              a value and a source of another kind replace what is there.
                            type: object
                            properties:
                              model:
                                properties:
                                  huggingFace:
                                    properties:
                                      repo:
                                        maxLength: 200
                                        pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                        type: string
                                      revision:
                                        maxLength: 255
                                        minLength: 1
                                        type: string
                                      tokenSecretRef:
                                        properties:
                                          name:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                          key:
                                            maxLength: 253
                                            pattern: ^[-._a-zA-Z0-9]+$
                                            type: string
                                        type: object
                                    type: object
                                  volume:
                                    properties:
                                      claimName:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                      path:
                                        maxLength: 1024
                                        type: string
                                    type: object
                                  s3:
                                    properties:
                                      uri:
                                        maxLength: 1024
                                        pattern: ^s3://[^/]+(/.*)?$
                                        type: string
                                      endpoint:
                                        maxLength: 253
                                        pattern: ^https?://[^/@ ]+/?$
                                        type: string
                                      region:
                                        maxLength: 63
                                        pattern: ^[-a-z0-9]+$
                                        type: string
                                      secretRef:
                                        properties:
                                          name:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                        type: object
                                    type: object
                                  config:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  trustRemoteCode:
                                    type: boolean
                                type: object
                              output:
                                enum:
                                - TensorRTEngine
                                - TensorRTCheckpoint
                                - PyTorchCheckpoint
                                type: string
                              dtype:
                                enum:
                                - auto
                                - float16
                                - bfloat16
                                - float32
                                type: string
                              quantization:
                                properties:
                                  format:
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
                                  overrides:
                                    items:
                                      properties:
                                        modules:
                                          items:
                                            maxLength: 253
                                            minLength: 1
                                            type: string
                                          maxItems: 128
                                          minItems: 1
                                          type: array
                                        format:
                                          enum:
                                          - none
                                          - fp8
                                          - int8_wo
                                          - nvfp4
                                          - w4a8_awq
                                          - int4_awq
                                          type: string
                                      type: object
                                    maxItems: 64
                                    type: array
                                  kvCache:
                                    enum:
                                    - none
                                    - fp8
                                    - int8
                                    type: string
                                  groupSize:
                                    maximum: 4096
                                    minimum: 1
                                    type: integer
                                  excludeModules:
                                    items:
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    maxItems: 128
                                    type: array
                                  calibration:
                                    properties:
                                      samples:
                                        maximum: 65536
                                        minimum: 1
                                        type: integer
                                      maxLength:
                                        maximum: 1048576
                                        minimum: 1
                                        type: integer
                                      dataset:
                                        properties:
                                          huggingFace:
                                            properties:
                                              repo:
                                                maxLength: 200
                                                pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                                type: string
                                              revision:
                                                maxLength: 255
                                                minLength: 1
                                                type: string
                                              tokenSecretRef:
                                                properties:
                                                  name:
                                                    maxLength: 253
                                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                    type: string
                                                  key:
                                                    maxLength: 253
                                                    pattern: ^[-._a-zA-Z0-9]+$
                                                    type: string
                                                type: object
                                            type: object
                                          volume:
                                            properties:
                                              claimName:
                                                maxLength: 253
                                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                type: string
                                              path:
                                                maxLength: 1024
                                                type: string
                                            type: object
                                          s3:
                                            properties:
                                              uri:
                                                maxLength: 1024
                                                pattern: ^s3://[^/]+(/.*)?$
                                                type: string
                                              endpoint:
                                                maxLength: 253
                                                pattern: ^https?://[^/@ ]+/?$
                                                type: string
                                              region:
                                                maxLength: 63
                                                pattern: ^[-a-z0-9]+$
                                                type: string
                                              secretRef:
                                                properties:
                                                  name:
                                                    maxLength: 253
                                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                    type: string
                                                type: object
                                            type: object
                                          file:
                                            maxLength: 1024
                                            minLength: 1
                                            type: string
                                          column:
                                            maxLength: 253
                                            minLength: 1
                                            type: string
                                          summaryColumn:
                                            maxLength: 253
                                            minLength: 1
                                            type: string
                                        type: object
                                      seed:
                                        maximum: 2147483647
                                        minimum: 0
                                        type: integer
                                    type: object
                                type: object
                              parallelism:
                                properties:
                                  tensor:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  pipeline:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  context:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  moeTensor:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  moeExpert:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                type: object
                              gpu:
                                properties:
                                  product:
                                    maxLength: 63
                                    pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                    type: string
                                  count:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  perNode:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  memoryLimitGiB:
                                    maximum: 4096
                                    minimum: 1
                                    type: integer
                                type: object
                              limits:
                                properties:
                                  maxBatchSize:
                                    maximum: 65536
                                    minimum: 1
                                    type: integer
                                  maxInputLen:
                                    maximum: 16777216
                                    minimum: 1
                                    type: integer
                                  maxSeqLen:
                                    maximum: 16777216
                                    minimum: 2
                                    type: integer
                                  maxNumTokens:
                                    maximum: 16777216
                                    minimum: 1
                                    type: integer
                                  maxBeamWidth:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                type: object
                              build:
                                properties:
                                  plugins:
                                    properties:
                                      attention:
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
                                      lora:
                                        enum:
                                        - auto
                                        - float16
                                        - bfloat16
                                        - float32
                                        - disable
                                        type: string
                                      moe:
                                        enum:
                                        - auto
                                        - float16
                                        - bfloat16
                                        - float32
                                        - disable
                                        type: string
                                      gemmSwiglu:
                                        enum:
                                        - fp8
                                        - disable
                                        type: string
                                      lowLatencyGemm:
                                        enum:
                                        - fp8
                                        - disable
                                        type: string
                                      lowLatencyGemmSwiglu:
                                        enum:
                                        - fp8
                                        - disable
                                        type: string
                                      gemmAllReduce:
                                        enum:
                                        - float16
                                        - bfloat16
                                        - disable
                                        type: string
                                    type: object
                                  contextFmha:
                                    properties:
                                      enabled:
                                        type: boolean
                                      paged:
                                        type: boolean
                                      fp8:
                                        type: boolean
                                      fp32Accumulation:
                                        type: boolean
                                    type: object
                                  removeInputPadding:
                                    type: boolean
                                  kvCacheType:
                                    enum:
                                    - paged
                                    - continuous
                                    - disabled
                                    type: string
                                  tokensPerBlock:
                                    maximum: 4096
                                    minimum: 1
                                    type: integer
                                  fusedMlp:
                                    type: boolean
                                  reduceFusion:
                                    type: boolean
                                  logits:
                                    properties:
                                      dtype:
                                        enum:
                                        - float16
                                        - float32
                                        type: string
                                      gatherContext:
                                        type: boolean
                                      gatherGeneration:
                                        type: boolean
                                    type: object
                                  multipleProfiles:
                                    type: boolean
                                  optNumTokens:
                                    maximum: 16777216
                                    minimum: 1
                                    type: integer
                                  refit:
                                    type: boolean
                                  timingCache:
                                    type: boolean
                                  extraArgs:
                                    items:
                                      maxLength: 256
                                      type: string
                                    maxItems: 64
                                    type: array
                                type: object
                              speculative:
                                properties:
                                  lookahead:
                                    properties:
                                      windowSize:
                                        maximum: 256
                                        minimum: 1
                                        type: integer
                                      ngramSize:
                                        maximum: 256
                                        minimum: 1
                                        type: integer
                                      verificationSetSize:
                                        maximum: 256
                                        minimum: 0
                                        type: integer
                                    type: object
                                type: object
                              lora:
                                properties:
                                  adapters:
                                    items:
                                      properties:
                                        huggingFace:
                                          properties:
                                            repo:
                                              maxLength: 200
                                              pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                              type: string
                                            revision:
                                              maxLength: 255
                                              minLength: 1
                                              type: string
                                            tokenSecretRef:
                                              properties:
                                                name:
                                                  maxLength: 253
                                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                  type: string
                                                key:
                                                  maxLength: 253
                                                  pattern: ^[-._a-zA-Z0-9]+$
                                                  type: string
                                              type: object
                                          type: object
                                        volume:
                                          properties:
                                            claimName:
                                              maxLength: 253
                                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                              type: string
                                            path:
                                              maxLength: 1024
                                              type: string
                                          type: object
                                        s3:
                                          properties:
                                            uri:
                                              maxLength: 1024
                                              pattern: ^s3://[^/]+(/.*)?$
                                              type: string
                                            endpoint:
                                              maxLength: 253
                                              pattern: ^https?://[^/@ ]+/?$
                                              type: string
                                            region:
                                              maxLength: 63
                                              pattern: ^[-a-z0-9]+$
                                              type: string
                                            secretRef:
                                              properties:
                                                name:
                                                  maxLength: 253
                                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                  type: string
                                              type: object
                                          type: object
                                        name:
                                          maxLength: 63
                                          pattern: ^[a-z0-9]([-a-z0-9_.]*[a-z0-9])?$
                                          type: string
                                      type: object
                                    maxItems: 16
                                    minItems: 1
                                    type: array
                                  maxRank:
                                    maximum: 4096
                                    minimum: 1
                                    type: integer
                                  targetModules:
                                    items:
                                      maxLength: 32
                                      type: string
                                    maxItems: 32
                                    minItems: 1
                                    type: array
                                  merge:
                                    type: boolean
                                type: object
                              diffusion:
                                properties:
                                  checkpointFile:
                                    maxLength: 255
                                    minLength: 1
                                    type: string
                                  imageSize:
                                    maximum: 4096
                                    minimum: 8
                                    type: integer
                                  patchSize:
                                    maximum: 64
                                    minimum: 1
                                    type: integer
                                  hiddenSize:
                                    maximum: 65536
                                    minimum: 1
                                    type: integer
                                  layers:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  heads:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  mlpRatio:
                                    maximum: 64
                                    minimum: 1
                                    type: number
                                  classes:
                                    maximum: 16777216
                                    minimum: 1
                                    type: integer
                                  guidanceScale:
                                    maximum: 100
                                    minimum: 1
                                    type: number
                                  vae:
                                    properties:
                                      huggingFace:
                                        properties:
                                          repo:
                                            maxLength: 200
                                            pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                            type: string
                                          revision:
                                            maxLength: 255
                                            minLength: 1
                                            type: string
                                          tokenSecretRef:
                                            properties:
                                              name:
                                                maxLength: 253
                                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                type: string
                                              key:
                                                maxLength: 253
                                                pattern: ^[-._a-zA-Z0-9]+$
                                                type: string
                                            type: object
                                        type: object
                                      volume:
                                        properties:
                                          claimName:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                          path:
                                            maxLength: 1024
                                            type: string
                                        type: object
                                      s3:
                                        properties:
                                          uri:
                                            maxLength: 1024
                                            pattern: ^s3://[^/]+(/.*)?$
                                            type: string
                                          endpoint:
                                            maxLength: 253
                                            pattern: ^https?://[^/@ ]+/?$
                                            type: string
                                          region:
                                            maxLength: 63
                                            pattern: ^[-a-z0-9]+$
                                            type: string
                                          secretRef:
                                            properties:
                                              name:
                                                maxLength: 253
                                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                type: string
                                            type: object
                                        type: object
                                    type: object
                                  vaeBatchSize:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                type: object
                              preflight:
                                properties:
                                  waive:
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 64
                                    type: array
                                type: object
                              validation:
                                properties:
                                  skip:
                                    type: boolean
                                  prompts:
                                    items:
                                      maxLength: 4096
                                      minLength: 1
                                      type: string
                                    maxItems: 16
                                    minItems: 1
                                    type: array
                                  dataset:
                                    properties:
                                      huggingFace:
                                        properties:
                                          repo:
                                            maxLength: 200
                                            pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                            type: string
                                          revision:
                                            maxLength: 255
                                            minLength: 1
                                            type: string
                                          tokenSecretRef:
                                            properties:
                                              name:
                                                maxLength: 253
                                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                type: string
                                              key:
                                                maxLength: 253
                                                pattern: ^[-._a-zA-Z0-9]+$
                                                type: string
                                            type: object
                                        type: object
                                      volume:
                                        properties:
                                          claimName:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                          path:
                                            maxLength: 1024
                                            type: string
                                        type: object
                                      s3:
                                        properties:
                                          uri:
                                            maxLength: 1024
                                            pattern: ^s3://[^/]+(/.*)?$
                                            type: string
                                          endpoint:
                                            maxLength: 253
                                            pattern: ^https?://[^/@ ]+/?$
                                            type: string
                                          region:
                                            maxLength: 63
                                            pattern: ^[-a-z0-9]+$
                                            type: string
                                          secretRef:
                                            properties:
                                              name:
                                                maxLength: 253
                                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                type: string
                                            type: object
                                        type: object
                                      file:
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                      column:
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                      summaryColumn:
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                    type: object
                                  tokens:
                                    maximum: 1048576
                                    minimum: 128
                                    type: integer
                                  questions:
                                    properties:
                                      huggingFace:
                                        properties:
                                          repo:
                                            maxLength: 200
                                            pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                            type: string
                                          revision:
                                            maxLength: 255
                                            minLength: 1
                                            type: string
                                          tokenSecretRef:
                                            properties:
                                              name:
                                                maxLength: 253
                                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                type: string
                                              key:
                                                maxLength: 253
                                                pattern: ^[-._a-zA-Z0-9]+$
                                                type: string
                                            type: object
                                        type: object
                                      volume:
                                        properties:
                                          claimName:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                          path:
                                            maxLength: 1024
                                            type: string
                                        type: object
                                      s3:
                                        properties:
                                          uri:
                                            maxLength: 1024
                                            pattern: ^s3://[^/]+(/.*)?$
                                            type: string
                                          endpoint:
                                            maxLength: 253
                                            pattern: ^https?://[^/@ ]+/?$
                                            type: string
                                          region:
                                            maxLength: 63
                                            pattern: ^[-a-z0-9]+$
                                            type: string
                                          secretRef:
                                            properties:
                                              name:
                                                maxLength: 253
                                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                                type: string
                                            type: object
                                        type: object
                                      file:
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                      type:
                                        enum:
                                        - multiple_choice
                                        - exact_match
                                        type: string
                                      questionColumn:
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                      choicesColumn:
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                      answerColumn:
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                      template:
                                        maxLength: 16384
                                        pattern: \{question\}
                                        type: string
                                      samples:
                                        maximum: 100000
                                        minimum: 1
                                        type: integer
                                      newTokens:
                                        maximum: 1024
                                        minimum: 1
                                        type: integer
                                      stop:
                                        items:
                                          maxLength: 256
                                          minLength: 1
                                          type: string
                                        maxItems: 16
                                        type: array
                                      ignoreCase:
                                        type: boolean
                                      maxAccuracyDrop:
                                        maximum: 1
                                        minimum: 0
                                        type: number
                                    type: object
                                  newTokens:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  beams:
                                    maximum: 1024
                                    minimum: 1
                                    type: integer
                                  sampling:
                                    properties:
                                      temperature:
                                        maximum: 100
                                        minimum: 0.01
                                        type: number
                                      topK:
                                        maximum: 1024
                                        minimum: 1
                                        type: integer
                                      topP:
                                        maximum: 1
                                        minimum: 0.01
                                        type: number
                                      seed:
                                        maximum: 2147483647
                                        minimum: 0
                                        type: integer
                                    type: object
                                  longPrompts:
                                    properties:
                                      count:
                                        maximum: 16
                                        minimum: 0
                                        type: integer
                                      tokens:
                                        maximum: 16777216
                                        minimum: 1
                                        type: integer
                                    type: object
                                  rouge:
                                    properties:
                                      against:
                                        enum:
                                        - source
                                        - summaries
                                        type: string
                                      minScore:
                                        maximum: 100
                                        minimum: 0
                                        type: number
                                      samples:
                                        maximum: 64
                                        minimum: 1
                                        type: integer
                                      promptTokens:
                                        maximum: 16777216
                                        minimum: 16
                                        type: integer
                                      newTokens:
                                        maximum: 1024
                                        minimum: 1
                                        type: integer
                                    type: object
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
                                      steps:
                                        maximum: 1000
                                        minimum: 2
                                        type: integer
                                      seed:
                                        maximum: 2147483647
                                        minimum: 0
                                        type: integer
                                      maxError:
                                        maximum: 1000
                                        minimum: 0
                                        type: number
                                    type: object
                                  runtime:
                                    properties:
                                      attentionWindow:
                                        maximum: 16777216
                                        minimum: 1
                                        type: integer
                                      chunkedContext:
                                        type: boolean
                                      multiBlock:
                                        type: boolean
                                      kvCacheReuse:
                                        type: boolean
                                    type: object
                                  maxKlDivergence:
                                    maximum: 1000
                                    minimum: 0
                                    type: number
                                  minTop1Agreement:
                                    maximum: 1
                                    minimum: 0
                                    type: number
                                  maxWeightError:
                                    maximum: 1000
                                    minimum: 0
                                    type: number
                                  maxPerplexityRatio:
                                    maximum: 1000000000.0
                                    minimum: 0
                                    type: number
                                  maxPerplexity:
                                    maximum: 1000000000.0
                                    minimum: 1
                                    type: number
                                  maxScoreError:
                                    maximum: 1000000000.0
                                    minimum: 0
                                    type: number
                                  minCosineSimilarity:
                                    maximum: 1
                                    minimum: 0
                                    type: number
                                  minRankAgreement:
                                    maximum: 1
                                    minimum: 0
                                    type: number
                                  maxScaleFactor:
                                    maximum: 1000000000.0
                                    minimum: 1
                                    type: number
                                type: object
                              cache:
                                properties:
                                  rebuild:
                                    maxLength: 63
                                    minLength: 1
                                    type: string
                                  fullHash:
                                    type: boolean
                                type: object
                              refresh:
                                properties:
                                  interval:
                                    maxLength: 32
                                    minLength: 2
                                    pattern: ^([1-9][0-9]{0,2}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$
                                    type: string
                                  maxPerplexityRatio:
                                    maximum: 1000000000.0
                                    minimum: 1
                                    type: number
                                  historyLimit:
                                    maximum: 20
                                    minimum: 1
                                    type: integer
                                  pin:
                                    maxLength: 71
                                    pattern: ^sha256:[0-9a-f]{64}$
                                    type: string
                                type: object
                              publish:
                                properties:
                                  s3:
                                    properties:
                                      uri:
                                        maxLength: 1024
                                        pattern: ^s3://[^/]+(/.*)?$
                                        type: string
                                      endpoint:
                                        maxLength: 253
                                        pattern: ^https?://[^/@ ]+/?$
                                        type: string
                                      region:
                                        maxLength: 63
                                        pattern: ^[-a-z0-9]+$
                                        type: string
                                      secretRef:
                                        properties:
                                          name:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                        type: object
                                    type: object
                                  oci:
                                    properties:
                                      repository:
                                        maxLength: 255
                                        pattern: ^[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?(/[a-z0-9][-a-z0-9_.]*)+$
                                        type: string
                                      tag:
                                        maxLength: 128
                                        pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                        type: string
                                      secretRef:
                                        properties:
                                          name:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                        type: object
                                      plainHttp:
                                        type: boolean
                                      image:
                                        properties:
                                          base:
                                            maxLength: 512
                                            type: string
                                        type: object
                                    type: object
                                  latest:
                                    type: boolean
                                type: object
                              workspace:
                                properties:
                                  claimName:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                type: object
                              run:
                                properties:
                                  image:
                                    maxLength: 512
                                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$
                                    type: string
                                  tensorrtLlmVersion:
                                    maxLength: 32
                                    pattern: ^[0-9]+\.[0-9]+[-.+0-9a-z]*$
                                    type: string
                                  imagePullSecrets:
                                    items:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                      type: object
                                    maxItems: 16
                                    type: array
                                  startTimeoutSeconds:
                                    maximum: 604800
                                    minimum: 1
                                    type: integer
                                  deadlineSeconds:
                                    maximum: 31622400
                                    minimum: 1
                                    type: integer
                                  silenceTimeoutSeconds:
                                    maximum: 31622400
                                    minimum: 1
                                    type: integer
                                  maxRetries:
                                    maximum: 1000
                                    minimum: 0
                                    type: integer
                                  maxInterruptions:
                                    maximum: 1000
                                    minimum: 0
                                    type: integer
                                  ttlSecondsAfterFinished:
                                    maximum: 31622400
                                    minimum: -1
                                    type: integer
                                  queueName:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  resources:
                                    properties:
                                      requests:
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                        maxProperties: 16
                                        type: object
                                      limits:
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                        maxProperties: 16
                                        type: object
                                    type: object
                                  prepareResources:
                                    properties:
                                      requests:
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                        maxProperties: 16
                                        type: object
                                      limits:
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                        maxProperties: 16
                                        type: object
                                    type: object
                                  sharedMemory:
                                    x-kubernetes-int-or-string: true
                                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                  env:
                                    items:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                          type: string
                                        value:
                                          maxLength: 4096
                                          type: string
                                      type: object
                                    maxItems: 64
                                    type: array
                                  nodeSelector:
                                    additionalProperties:
                                      type: string
                                    maxProperties: 32
                                    type: object
                                  affinity:
                                    properties:
                                      nodeAffinity:
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      podAffinity:
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      podAntiAffinity:
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                    type: object
                                  runtimeClassName:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  tolerations:
                                    items:
                                      properties:
                                        key:
                                          maxLength: 317
                                          type: string
                                        operator:
                                          enum:
                                          - Equal
                                          - Exists
                                          type: string
                                        value:
                                          maxLength: 63
                                          type: string
                                        effect:
                                          enum:
                                          - NoSchedule
                                          - PreferNoSchedule
                                          - NoExecute
                                          type: string
                                        tolerationSeconds:
                                          type: integer
                                      type: object
                                    maxItems: 32
                                    type: array
                                  priorityClassName:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  labels:
                                    additionalProperties:
                                      type: string
                                    maxProperties: 32
                                    type: object
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    maxProperties: 32
                                    type: object
                                  serviceAccountName:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                type: object
                              suspend:
                                type: boolean
                        required:
                        - name
                        type: object
                      maxItems: 500
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - values
                  type: object
                maxItems: 10
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              exclude:
                description: Each maps names of axes to names of values, and drops the combinations that have them all.
                items:
                  additionalProperties:
                    type: string
                  minProperties: 1
                  type: object
                maxItems: 100
                type: array
              include:
                description: More members, each the template with its own changes, named SET-NAME.
                items:
                  properties:
                    name:
                      description: Its part of a member's name.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    spec:
                      description: Fields of an EngineBuild's spec to lay over the template. Objects are merged; a list, a
                        value and a source of another kind replace what is there.
                      type: object
                      properties:
                        model:
                          properties:
                            huggingFace:
                              properties:
                                repo:
                                  maxLength: 200
                                  pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                  type: string
                                revision:
                                  maxLength: 255
                                  minLength: 1
                                  type: string
                                tokenSecretRef:
                                  properties:
                                    name:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                    key:
                                      maxLength: 253
                                      pattern: ^[-._a-zA-Z0-9]+$
                                      type: string
                                  type: object
                              type: object
                            volume:
                              properties:
                                claimName:
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                                path:
                                  maxLength: 1024
                                  type: string
                              type: object
                            s3:
                              properties:
                                uri:
                                  maxLength: 1024
                                  pattern: ^s3://[^/]+(/.*)?$
                                  type: string
                                endpoint:
                                  maxLength: 253
                                  pattern: ^https?://[^/@ ]+/?$
                                  type: string
                                region:
                                  maxLength: 63
                                  pattern: ^[-a-z0-9]+$
                                  type: string
                                secretRef:
                                  properties:
                                    name:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                  type: object
                              type: object
                            config:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            trustRemoteCode:
                              type: boolean
                          type: object
                        output:
                          enum:
                          - TensorRTEngine
                          - TensorRTCheckpoint
                          - PyTorchCheckpoint
                          type: string
                        dtype:
                          enum:
                          - auto
                          - float16
                          - bfloat16
                          - float32
                          type: string
                        quantization:
                          properties:
                            format:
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
                            overrides:
                              items:
                                properties:
                                  modules:
                                    items:
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    maxItems: 128
                                    minItems: 1
                                    type: array
                                  format:
                                    enum:
                                    - none
                                    - fp8
                                    - int8_wo
                                    - nvfp4
                                    - w4a8_awq
                                    - int4_awq
                                    type: string
                                type: object
                              maxItems: 64
                              type: array
                            kvCache:
                              enum:
                              - none
                              - fp8
                              - int8
                              type: string
                            groupSize:
                              maximum: 4096
                              minimum: 1
                              type: integer
                            excludeModules:
                              items:
                                maxLength: 253
                                minLength: 1
                                type: string
                              maxItems: 128
                              type: array
                            calibration:
                              properties:
                                samples:
                                  maximum: 65536
                                  minimum: 1
                                  type: integer
                                maxLength:
                                  maximum: 1048576
                                  minimum: 1
                                  type: integer
                                dataset:
                                  properties:
                                    huggingFace:
                                      properties:
                                        repo:
                                          maxLength: 200
                                          pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                          type: string
                                        revision:
                                          maxLength: 255
                                          minLength: 1
                                          type: string
                                        tokenSecretRef:
                                          properties:
                                            name:
                                              maxLength: 253
                                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                              type: string
                                            key:
                                              maxLength: 253
                                              pattern: ^[-._a-zA-Z0-9]+$
                                              type: string
                                          type: object
                                      type: object
                                    volume:
                                      properties:
                                        claimName:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                        path:
                                          maxLength: 1024
                                          type: string
                                      type: object
                                    s3:
                                      properties:
                                        uri:
                                          maxLength: 1024
                                          pattern: ^s3://[^/]+(/.*)?$
                                          type: string
                                        endpoint:
                                          maxLength: 253
                                          pattern: ^https?://[^/@ ]+/?$
                                          type: string
                                        region:
                                          maxLength: 63
                                          pattern: ^[-a-z0-9]+$
                                          type: string
                                        secretRef:
                                          properties:
                                            name:
                                              maxLength: 253
                                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                              type: string
                                          type: object
                                      type: object
                                    file:
                                      maxLength: 1024
                                      minLength: 1
                                      type: string
                                    column:
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                    summaryColumn:
                                      maxLength: 253
                                      minLength: 1
                                      type: string
                                  type: object
                                seed:
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                              type: object
                          type: object
                        parallelism:
                          properties:
                            tensor:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            pipeline:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            context:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            moeTensor:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            moeExpert:
                              maximum: 1024
                              minimum: 1
                              type: integer
                          type: object
                        gpu:
                          properties:
                            product:
                              maxLength: 63
                              pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                              type: string
                            count:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            perNode:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            memoryLimitGiB:
                              maximum: 4096
                              minimum: 1
                              type: integer
                          type: object
                        limits:
                          properties:
                            maxBatchSize:
                              maximum: 65536
                              minimum: 1
                              type: integer
                            maxInputLen:
                              maximum: 16777216
                              minimum: 1
                              type: integer
                            maxSeqLen:
                              maximum: 16777216
                              minimum: 2
                              type: integer
                            maxNumTokens:
                              maximum: 16777216
                              minimum: 1
                              type: integer
                            maxBeamWidth:
                              maximum: 1024
                              minimum: 1
                              type: integer
                          type: object
                        build:
                          properties:
                            plugins:
                              properties:
                                attention:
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
                                lora:
                                  enum:
                                  - auto
                                  - float16
                                  - bfloat16
                                  - float32
                                  - disable
                                  type: string
                                moe:
                                  enum:
                                  - auto
                                  - float16
                                  - bfloat16
                                  - float32
                                  - disable
                                  type: string
                                gemmSwiglu:
                                  enum:
                                  - fp8
                                  - disable
                                  type: string
                                lowLatencyGemm:
                                  enum:
                                  - fp8
                                  - disable
                                  type: string
                                lowLatencyGemmSwiglu:
                                  enum:
                                  - fp8
                                  - disable
                                  type: string
                                gemmAllReduce:
                                  enum:
                                  - float16
                                  - bfloat16
                                  - disable
                                  type: string
                              type: object
                            contextFmha:
                              properties:
                                enabled:
                                  type: boolean
                                paged:
                                  type: boolean
                                fp8:
                                  type: boolean
                                fp32Accumulation:
                                  type: boolean
                              type: object
                            removeInputPadding:
                              type: boolean
                            kvCacheType:
                              enum:
                              - paged
                              - continuous
                              - disabled
                              type: string
                            tokensPerBlock:
                              maximum: 4096
                              minimum: 1
                              type: integer
                            fusedMlp:
                              type: boolean
                            reduceFusion:
                              type: boolean
                            logits:
                              properties:
                                dtype:
                                  enum:
                                  - float16
                                  - float32
                                  type: string
                                gatherContext:
                                  type: boolean
                                gatherGeneration:
                                  type: boolean
                              type: object
                            multipleProfiles:
                              type: boolean
                            optNumTokens:
                              maximum: 16777216
                              minimum: 1
                              type: integer
                            refit:
                              type: boolean
                            timingCache:
                              type: boolean
                            extraArgs:
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 64
                              type: array
                          type: object
                        speculative:
                          properties:
                            lookahead:
                              properties:
                                windowSize:
                                  maximum: 256
                                  minimum: 1
                                  type: integer
                                ngramSize:
                                  maximum: 256
                                  minimum: 1
                                  type: integer
                                verificationSetSize:
                                  maximum: 256
                                  minimum: 0
                                  type: integer
                              type: object
                          type: object
                        lora:
                          properties:
                            adapters:
                              items:
                                properties:
                                  huggingFace:
                                    properties:
                                      repo:
                                        maxLength: 200
                                        pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                        type: string
                                      revision:
                                        maxLength: 255
                                        minLength: 1
                                        type: string
                                      tokenSecretRef:
                                        properties:
                                          name:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                          key:
                                            maxLength: 253
                                            pattern: ^[-._a-zA-Z0-9]+$
                                            type: string
                                        type: object
                                    type: object
                                  volume:
                                    properties:
                                      claimName:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                      path:
                                        maxLength: 1024
                                        type: string
                                    type: object
                                  s3:
                                    properties:
                                      uri:
                                        maxLength: 1024
                                        pattern: ^s3://[^/]+(/.*)?$
                                        type: string
                                      endpoint:
                                        maxLength: 253
                                        pattern: ^https?://[^/@ ]+/?$
                                        type: string
                                      region:
                                        maxLength: 63
                                        pattern: ^[-a-z0-9]+$
                                        type: string
                                      secretRef:
                                        properties:
                                          name:
                                            maxLength: 253
                                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                            type: string
                                        type: object
                                    type: object
                                  name:
                                    maxLength: 63
                                    pattern: ^[a-z0-9]([-a-z0-9_.]*[a-z0-9])?$
                                    type: string
                                type: object
                              maxItems: 16
                              minItems: 1
                              type: array
                            maxRank:
                              maximum: 4096
                              minimum: 1
                              type: integer
                            targetModules:
                              items:
                                maxLength: 32
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                            merge:
                              type: boolean
                          type: object
                        diffusion:
                          properties:
                            checkpointFile:
                              maxLength: 255
                              minLength: 1
                              type: string
                            imageSize:
                              maximum: 4096
                              minimum: 8
                              type: integer
                            patchSize:
                              maximum: 64
                              minimum: 1
                              type: integer
                            hiddenSize:
                              maximum: 65536
                              minimum: 1
                              type: integer
                            layers:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            heads:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            mlpRatio:
                              maximum: 64
                              minimum: 1
                              type: number
                            classes:
                              maximum: 16777216
                              minimum: 1
                              type: integer
                            guidanceScale:
                              maximum: 100
                              minimum: 1
                              type: number
                            vae:
                              properties:
                                huggingFace:
                                  properties:
                                    repo:
                                      maxLength: 200
                                      pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                      type: string
                                    revision:
                                      maxLength: 255
                                      minLength: 1
                                      type: string
                                    tokenSecretRef:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                        key:
                                          maxLength: 253
                                          pattern: ^[-._a-zA-Z0-9]+$
                                          type: string
                                      type: object
                                  type: object
                                volume:
                                  properties:
                                    claimName:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                    path:
                                      maxLength: 1024
                                      type: string
                                  type: object
                                s3:
                                  properties:
                                    uri:
                                      maxLength: 1024
                                      pattern: ^s3://[^/]+(/.*)?$
                                      type: string
                                    endpoint:
                                      maxLength: 253
                                      pattern: ^https?://[^/@ ]+/?$
                                      type: string
                                    region:
                                      maxLength: 63
                                      pattern: ^[-a-z0-9]+$
                                      type: string
                                    secretRef:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                      type: object
                                  type: object
                              type: object
                            vaeBatchSize:
                              maximum: 1024
                              minimum: 1
                              type: integer
                          type: object
                        preflight:
                          properties:
                            waive:
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 64
                              type: array
                          type: object
                        validation:
                          properties:
                            skip:
                              type: boolean
                            prompts:
                              items:
                                maxLength: 4096
                                minLength: 1
                                type: string
                              maxItems: 16
                              minItems: 1
                              type: array
                            dataset:
                              properties:
                                huggingFace:
                                  properties:
                                    repo:
                                      maxLength: 200
                                      pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                      type: string
                                    revision:
                                      maxLength: 255
                                      minLength: 1
                                      type: string
                                    tokenSecretRef:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                        key:
                                          maxLength: 253
                                          pattern: ^[-._a-zA-Z0-9]+$
                                          type: string
                                      type: object
                                  type: object
                                volume:
                                  properties:
                                    claimName:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                    path:
                                      maxLength: 1024
                                      type: string
                                  type: object
                                s3:
                                  properties:
                                    uri:
                                      maxLength: 1024
                                      pattern: ^s3://[^/]+(/.*)?$
                                      type: string
                                    endpoint:
                                      maxLength: 253
                                      pattern: ^https?://[^/@ ]+/?$
                                      type: string
                                    region:
                                      maxLength: 63
                                      pattern: ^[-a-z0-9]+$
                                      type: string
                                    secretRef:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                      type: object
                                  type: object
                                file:
                                  maxLength: 1024
                                  minLength: 1
                                  type: string
                                column:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                summaryColumn:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                              type: object
                            tokens:
                              maximum: 1048576
                              minimum: 128
                              type: integer
                            questions:
                              properties:
                                huggingFace:
                                  properties:
                                    repo:
                                      maxLength: 200
                                      pattern: ^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                      type: string
                                    revision:
                                      maxLength: 255
                                      minLength: 1
                                      type: string
                                    tokenSecretRef:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                        key:
                                          maxLength: 253
                                          pattern: ^[-._a-zA-Z0-9]+$
                                          type: string
                                      type: object
                                  type: object
                                volume:
                                  properties:
                                    claimName:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                    path:
                                      maxLength: 1024
                                      type: string
                                  type: object
                                s3:
                                  properties:
                                    uri:
                                      maxLength: 1024
                                      pattern: ^s3://[^/]+(/.*)?$
                                      type: string
                                    endpoint:
                                      maxLength: 253
                                      pattern: ^https?://[^/@ ]+/?$
                                      type: string
                                    region:
                                      maxLength: 63
                                      pattern: ^[-a-z0-9]+$
                                      type: string
                                    secretRef:
                                      properties:
                                        name:
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                      type: object
                                  type: object
                                file:
                                  maxLength: 1024
                                  minLength: 1
                                  type: string
                                type:
                                  enum:
                                  - multiple_choice
                                  - exact_match
                                  type: string
                                questionColumn:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                choicesColumn:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                answerColumn:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                template:
                                  maxLength: 16384
                                  pattern: \{question\}
                                  type: string
                                samples:
                                  maximum: 100000
                                  minimum: 1
                                  type: integer
                                newTokens:
                                  maximum: 1024
                                  minimum: 1
                                  type: integer
                                stop:
                                  items:
                                    maxLength: 256
                                    minLength: 1
                                    type: string
                                  maxItems: 16
                                  type: array
                                ignoreCase:
                                  type: boolean
                                maxAccuracyDrop:
                                  maximum: 1
                                  minimum: 0
                                  type: number
                              type: object
                            newTokens:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            beams:
                              maximum: 1024
                              minimum: 1
                              type: integer
                            sampling:
                              properties:
                                temperature:
                                  maximum: 100
                                  minimum: 0.01
                                  type: number
                                topK:
                                  maximum: 1024
                                  minimum: 1
                                  type: integer
                                topP:
                                  maximum: 1
                                  minimum: 0.01
                                  type: number
                                seed:
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                              type: object
                            longPrompts:
                              properties:
                                count:
                                  maximum: 16
                                  minimum: 0
                                  type: integer
                                tokens:
                                  maximum: 16777216
                                  minimum: 1
                                  type: integer
                              type: object
                            rouge:
                              properties:
                                against:
                                  enum:
                                  - source
                                  - summaries
                                  type: string
                                minScore:
                                  maximum: 100
                                  minimum: 0
                                  type: number
                                samples:
                                  maximum: 64
                                  minimum: 1
                                  type: integer
                                promptTokens:
                                  maximum: 16777216
                                  minimum: 16
                                  type: integer
                                newTokens:
                                  maximum: 1024
                                  minimum: 1
                                  type: integer
                              type: object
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
                                steps:
                                  maximum: 1000
                                  minimum: 2
                                  type: integer
                                seed:
                                  maximum: 2147483647
                                  minimum: 0
                                  type: integer
                                maxError:
                                  maximum: 1000
                                  minimum: 0
                                  type: number
                              type: object
                            runtime:
                              properties:
                                attentionWindow:
                                  maximum: 16777216
                                  minimum: 1
                                  type: integer
                                chunkedContext:
                                  type: boolean
                                multiBlock:
                                  type: boolean
                                kvCacheReuse:
                                  type: boolean
                              type: object
                            maxKlDivergence:
                              maximum: 1000
                              minimum: 0
                              type: number
                            minTop1Agreement:
                              maximum: 1
                              minimum: 0
                              type: number
                            maxWeightError:
                              maximum: 1000
                              minimum: 0
                              type: number
                            maxPerplexityRatio:
                              maximum: 1000000000.0
                              minimum: 0
                              type: number
                            maxPerplexity:
                              maximum: 1000000000.0
                              minimum: 1
                              type: number
                            maxScoreError:
                              maximum: 1000000000.0
                              minimum: 0
                              type: number
                            minCosineSimilarity:
                              maximum: 1
                              minimum: 0
                              type: number
                            minRankAgreement:
                              maximum: 1
                              minimum: 0
                              type: number
                            maxScaleFactor:
                              maximum: 1000000000.0
                              minimum: 1
                              type: number
                          type: object
                        cache:
                          properties:
                            rebuild:
                              maxLength: 63
                              minLength: 1
                              type: string
                            fullHash:
                              type: boolean
                          type: object
                        refresh:
                          properties:
                            interval:
                              maxLength: 32
                              minLength: 2
                              pattern: ^([1-9][0-9]{0,2}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$
                              type: string
                            maxPerplexityRatio:
                              maximum: 1000000000.0
                              minimum: 1
                              type: number
                            historyLimit:
                              maximum: 20
                              minimum: 1
                              type: integer
                            pin:
                              maxLength: 71
                              pattern: ^sha256:[0-9a-f]{64}$
                              type: string
                          type: object
                        publish:
                          properties:
                            s3:
                              properties:
                                uri:
                                  maxLength: 1024
                                  pattern: ^s3://[^/]+(/.*)?$
                                  type: string
                                endpoint:
                                  maxLength: 253
                                  pattern: ^https?://[^/@ ]+/?$
                                  type: string
                                region:
                                  maxLength: 63
                                  pattern: ^[-a-z0-9]+$
                                  type: string
                                secretRef:
                                  properties:
                                    name:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                  type: object
                              type: object
                            oci:
                              properties:
                                repository:
                                  maxLength: 255
                                  pattern: ^[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?(/[a-z0-9][-a-z0-9_.]*)+$
                                  type: string
                                tag:
                                  maxLength: 128
                                  pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*$
                                  type: string
                                secretRef:
                                  properties:
                                    name:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                  type: object
                                plainHttp:
                                  type: boolean
                                image:
                                  properties:
                                    base:
                                      maxLength: 512
                                      type: string
                                  type: object
                              type: object
                            latest:
                              type: boolean
                          type: object
                        workspace:
                          properties:
                            claimName:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          type: object
                        run:
                          properties:
                            image:
                              maxLength: 512
                              pattern: ^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$
                              type: string
                            tensorrtLlmVersion:
                              maxLength: 32
                              pattern: ^[0-9]+\.[0-9]+[-.+0-9a-z]*$
                              type: string
                            imagePullSecrets:
                              items:
                                properties:
                                  name:
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                type: object
                              maxItems: 16
                              type: array
                            startTimeoutSeconds:
                              maximum: 604800
                              minimum: 1
                              type: integer
                            deadlineSeconds:
                              maximum: 31622400
                              minimum: 1
                              type: integer
                            silenceTimeoutSeconds:
                              maximum: 31622400
                              minimum: 1
                              type: integer
                            maxRetries:
                              maximum: 1000
                              minimum: 0
                              type: integer
                            maxInterruptions:
                              maximum: 1000
                              minimum: 0
                              type: integer
                            ttlSecondsAfterFinished:
                              maximum: 31622400
                              minimum: -1
                              type: integer
                            queueName:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            resources:
                              properties:
                                requests:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                  maxProperties: 16
                                  type: object
                                limits:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                  maxProperties: 16
                                  type: object
                              type: object
                            prepareResources:
                              properties:
                                requests:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                  maxProperties: 16
                                  type: object
                                limits:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                                  maxProperties: 16
                                  type: object
                              type: object
                            sharedMemory:
                              x-kubernetes-int-or-string: true
                              pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$
                            env:
                              items:
                                properties:
                                  name:
                                    maxLength: 253
                                    pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                    type: string
                                  value:
                                    maxLength: 4096
                                    type: string
                                type: object
                              maxItems: 64
                              type: array
                            nodeSelector:
                              additionalProperties:
                                type: string
                              maxProperties: 32
                              type: object
                            affinity:
                              properties:
                                nodeAffinity:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                podAffinity:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                podAntiAffinity:
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            runtimeClassName:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            tolerations:
                              items:
                                properties:
                                  key:
                                    maxLength: 317
                                    type: string
                                  operator:
                                    enum:
                                    - Equal
                                    - Exists
                                    type: string
                                  value:
                                    maxLength: 63
                                    type: string
                                  effect:
                                    enum:
                                    - NoSchedule
                                    - PreferNoSchedule
                                    - NoExecute
                                    type: string
                                  tolerationSeconds:
                                    type: integer
                                type: object
                              maxItems: 32
                              type: array
                            priorityClassName:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            labels:
                              additionalProperties:
                                type: string
                              maxProperties: 32
                              type: object
                            annotations:
                              additionalProperties:
                                type: string
                              maxProperties: 32
                              type: object
                            serviceAccountName:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                          type: object
                        suspend:
                          type: boolean
                  required:
                  - name
                  type: object
                maxItems: 500
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              maxParallel:
                default: 4
                description: The most members that are at work at once.
                maximum: 500
                minimum: 1
                type: integer
              stopOnFailure:
                default: false
                description: Start no more members while one has failed. Those at work run to their end.
                type: boolean
            type: object
            description: What to build.
          status:
            properties:
              conditions:
                description: The state of the set.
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
              total:
                type: integer
                description: Members. The counts are absent while the matrix is invalid.
              pending:
                type: integer
                description: Members that have not started on their present spec.
              running:
                type: integer
                description: Members that are at work, or in a queue.
              succeeded:
                type: integer
                description: Members that are Ready.
              failed:
                type: integer
                description: Members that failed, or cannot be created.
              suspended:
                type: integer
                description: Members that are suspended.
              failures:
                description: The first 20 members that failed.
                items:
                  properties:
                    name:
                      description: The member.
                      type: string
                    reason:
                      description: Why it failed, in one word.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                  required:
                  - name
                  - reason
                  - message
                  type: object
                type: array
            type: object
            description: What happened.
            default:
              observedGeneration: -1
        required:
        - spec
        type: object
