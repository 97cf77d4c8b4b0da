# The CPU builder: it runs every prepare Job, and checkpoint builds that ask for no GPU. From the repository's root:
#   docker build --file builder_image/Dockerfile --tag REGISTRY/enginebuild-builder-cpu .
# Behind a proxy with its own certificate authority, add: --secret id=ca,src=BUNDLE.pem
ARG BASE_IMAGE=debian:bookworm-slim
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2.3.3

FROM ${MICROMAMBA_IMAGE} AS micromamba

FROM ${BASE_IMAGE}
# Pods have a read-only root, and libraries keep their caches under HOME.
ENV HOME=/tmp PATH=/opt/conda/bin:/usr/sbin:/usr/bin:/sbin:/bin

COPY builder_image/ssh /usr/local/share/enginebuild/ssh
RUN sh /usr/local/share/enginebuild/ssh/install.sh

# conda-forge has a CPU build of PyTorch, and an mpi4py that matches its Open MPI.
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY hack/env/builder.conda.txt /etc/enginebuild/
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export MAMBA_SSL_VERIFY=/run/secrets/ca; fi && \
    micromamba create --yes --quiet --root-prefix /tmp/mamba --prefix /opt/conda \
        --override-channels --channel conda-forge --file /etc/enginebuild/builder.conda.txt && \
    find /tmp -mindepth 1 -delete && \
    rm -rf /opt/conda/include /opt/conda/lib/python3.12/site-packages/torch/include && \
    python3 -m compileall -qq -j0 -x '/(tests?|testing)/' /opt/conda/lib/python3.12

COPY hack/env/builder.txt /etc/enginebuild/
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export SSL_CERT_FILE=/run/secrets/ca; fi && \
    uv pip install --quiet --no-cache --python /opt/conda/bin/python3 --no-deps --compile-bytecode \
        --requirements /etc/enginebuild/builder.txt && \
    echo /opt/enginebuild >/opt/conda/lib/python3.12/site-packages/enginebuild.pth

COPY builder_image/any_uid /usr/local/share/enginebuild/any_uid
RUN sh /usr/local/share/enginebuild/any_uid/install.sh
# PyTorch asks for the user's name, and a uid may have no passwd entry.
ENV USER=enginebuild

# A manifest records this package's version, which Python reads from here.
COPY pyproject.toml /etc/enginebuild/
RUN mkdir -p /opt/enginebuild/enginebuild.dist-info && \
    sed -n 's/^version = "\(.*\)"/Name: enginebuild\nVersion: \1/p' /etc/enginebuild/pyproject.toml \
        >/opt/enginebuild/enginebuild.dist-info/METADATA

COPY api/enginebuild_api /opt/enginebuild/enginebuild_api
COPY builder_image/enginebuild_builder /opt/enginebuild/enginebuild_builder
# The command line is here for `enginebuild pull` in an init container, and for pruning.
COPY cli/enginebuild_cli /opt/enginebuild/enginebuild_cli
RUN printf '#!/opt/conda/bin/python3\nfrom enginebuild_cli.main import main\nmain()\n' >/opt/conda/bin/enginebuild && \
    chmod 755 /opt/conda/bin/enginebuild && \
    chmod -R a+rX /opt/enginebuild && python3 -m compileall -q /opt/enginebuild
USER 1000:1000
