# The operator. From the repository's root:
#   docker build --file operator/Dockerfile --tag REGISTRY/enginebuild-operator .
# Behind a proxy with its own certificate authority, add: --secret id=ca,src=BUNDLE.pem
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE}
ENV PATH=/opt/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin PYTHONPATH=/opt/enginebuild PYTHONUNBUFFERED=1
ENTRYPOINT ["python3", "-m", "enginebuild_operator"]

RUN apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-venv && \
    rm -rf /var/lib/apt/lists/* && \
    python3 -m venv /opt/venv && \
    useradd --uid 1000 --user-group --create-home enginebuild

COPY hack/env/operator.txt /etc/enginebuild/
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi && \
    pip install --quiet --no-cache-dir --no-deps --requirement /etc/enginebuild/operator.txt

COPY api/enginebuild_api /opt/enginebuild/enginebuild_api
COPY operator/enginebuild_operator /opt/enginebuild/enginebuild_operator
RUN chmod -R a+rX /opt/enginebuild && python3 -m compileall -q /opt/enginebuild
# kopf asks for the user's name, and a uid may have no passwd entry.
ENV USER=enginebuild
USER 1000:1000
