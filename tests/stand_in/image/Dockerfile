# A stand-in for TensorRT-LLM's image. As there, only the shell's start-up file says where the libraries are.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN apt-get update && apt-get install --yes --no-install-recommends libc6-dev python3 python3-pip tcc
ENV ENV=/etc/shinit_v2 BASH_ENV=/etc/shinit_v2 _CUDA_COMPAT_PATH=/usr/local/cuda/compat
COPY pyproject.toml install.py /tmp/
RUN python3 /tmp/install.py
