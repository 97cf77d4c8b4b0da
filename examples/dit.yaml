# DiT-XL/2 at 256 px, at 512 px and at 512 px with FP8 linear layers, each on one GPU and on four.
# The checkpoints are those of facebookresearch/DiT. FP8 needs compute capability 8.9 or later.
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: dit-xl-2-256-tp1
  annotations: {enginebuild.dev/min-gpu-memory-gib: "50"}
spec:
  model:
    volume: {claimName: models, path: DiT-XL-2-256x256.pt}
  diffusion:
    imageSize: 256
    vae:
      huggingFace: {repo: stabilityai/sd-vae-ft-mse}
    vaeBatchSize: 8
  dtype: float16
  parallelism: {tensor: 1}
  gpu: {product: NVIDIA-H100-80GB-HBM3}
  limits: {maxBatchSize: 8}
  validation:
    images: {steps: 250}
---
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: dit-xl-2-256-tp4
  annotations: {enginebuild.dev/min-gpu-memory-gib: "50"}
spec:
  model:
    volume: {claimName: models, path: DiT-XL-2-256x256.pt}
  diffusion:
    imageSize: 256
    vae:
      huggingFace: {repo: stabilityai/sd-vae-ft-mse}
    vaeBatchSize: 8
  dtype: float16
  parallelism: {tensor: 4}
  gpu: {product: NVIDIA-H100-80GB-HBM3}
  limits: {maxBatchSize: 8}
  validation:
    images: {steps: 250}
---
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: dit-xl-2-512-tp1
  annotations: {enginebuild.dev/min-gpu-memory-gib: "50"}
spec:
  model:
    volume: {claimName: models, path: DiT-XL-2-512x512.pt}
  diffusion:
    imageSize: 512
    vae:
      huggingFace: {repo: stabilityai/sd-vae-ft-mse}
    vaeBatchSize: 8
  dtype: float16
  parallelism: {tensor: 1}
  gpu: {product: NVIDIA-H100-80GB-HBM3}
  limits: {maxBatchSize: 8}
  validation:
    images: {steps: 250}
---
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: dit-xl-2-512-tp4
  annotations: {enginebuild.dev/min-gpu-memory-gib: "50"}
spec:
  model:
    volume: {claimName: models, path: DiT-XL-2-512x512.pt}
  diffusion:
    imageSize: 512
    vae:
      huggingFace: {repo: stabilityai/sd-vae-ft-mse}
    vaeBatchSize: 8
  dtype: float16
  parallelism: {tensor: 4}
  gpu: {product: NVIDIA-H100-80GB-HBM3}
  limits: {maxBatchSize: 8}
  validation:
    images: {steps: 250}
---
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: dit-xl-2-512-fp8-tp1
  annotations: {enginebuild.dev/min-gpu-memory-gib: "50"}
spec:
  model:
    volume: {claimName: models, path: DiT-XL-2-512x512.pt}
  diffusion:
    imageSize: 512
    vae:
      huggingFace: {repo: stabilityai/sd-vae-ft-mse}
    vaeBatchSize: 8
  dtype: float16
  quantization: {format: fp8}
  parallelism: {tensor: 1}
  gpu: {product: NVIDIA-H100-80GB-HBM3}
  limits: {maxBatchSize: 8}
  validation:
    images: {steps: 250}
---
apiVersion: enginebuild.dev/v1alpha1
kind: EngineBuild
metadata:
  name: dit-xl-2-512-fp8-tp4
  annotations: {enginebuild.dev/min-gpu-memory-gib: "50"}
spec:
  model:
    volume: {claimName: models, path: DiT-XL-2-512x512.pt}
  diffusion:
    imageSize: 512
    vae:
      huggingFace: {repo: stabilityai/sd-vae-ft-mse}
    vaeBatchSize: 8
  dtype: float16
  quantization: {format: fp8}
  parallelism: {tensor: 4}
  gpu: {product: NVIDIA-H100-80GB-HBM3}
  limits: {maxBatchSize: 8}
  validation:
    images: {steps: 250}
