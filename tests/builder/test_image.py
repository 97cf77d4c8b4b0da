"""Resolving the builder image, against Debian's docker-registry."""

import base64
import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hashing import key_of
from enginebuild_api.protocol.keys import artifact_inputs
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.build import parse_build
from enginebuild_builder.pipeline import requirements
from enginebuild_builder.transport.image import Reference, logins_for, parse_reference
from hack.servers.registry import CREDENTIALS, registry_server
from tests.support.cli import resource
from tests.support.relay import relay

MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"


def describe(media_type, data):
    return {"mediaType": media_type, "size": len(data), "digest": f"sha256:{hashlib.sha256(data).hexdigest()}"}


def push(host, tag, variables):
    """Pushes a multi-platform image with no layers, and returns the digest that the registry gives it."""
    with httpx.Client(base_url=f"http://{host}/v2/builder", auth=CREDENTIALS) as http:
        config = json.dumps({"config": {"Env": variables}}).encode()
        config_entry = describe("application/vnd.oci.image.config.v1+json", config)
        upload = httpx.URL(http.post("blobs/uploads/").headers["Location"])
        http.put(upload.copy_add_param("digest", config_entry["digest"]), content=config).raise_for_status()

        def put(name, media_type, **fields):
            data = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
            answer = http.put(
                f"manifests/{name}", content=data, headers={"Content-Type": media_type}
            ).raise_for_status()
            return describe(media_type, data) | {"digest": answer.headers["Docker-Content-Digest"]}

        entry = put(f"{tag}-one", MANIFEST, config=config_entry, layers=[])
        return put(tag, INDEX, manifests=[entry | {"platform": {"os": "linux", "architecture": "amd64"}}])["digest"]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with registry_server(tmp_path_factory.mktemp("registry")) as registry:
        yield registry.host


@pytest.fixture
def pull_secrets(host, tmp_path, monkeypatch):
    auth = base64.b64encode(":".join(CREDENTIALS).encode()).decode()
    (tmp_path / "0").mkdir()
    (tmp_path / "0/.dockerconfigjson").write_text(json.dumps({"auths": {f"http://{host}/v1/": {"auth": auth}}}))
    monkeypatch.setattr(requirements, "PULL_SECRETS_MOUNT", tmp_path)
    return tmp_path / "0"


def resolve(image, request=None, **run):
    spec = parse_build(resource(output="TensorRTEngine", run=run)).spec
    first = BuildRequest(run_id="r", spec=spec, workspace_uri="", stage_image=image)
    return requirements.resolve_image(first.replace(**request or {}))


def key(image, **request):
    spec = parse_build(resource(output="TensorRTEngine")).spec
    return key_of(artifact_inputs(spec, resolve(image, request)[0], {}))


def test_only_a_retry_shares_the_key_of_a_tag_that_cannot_be_looked_up(host):
    push(host, "private", ["TRT_LLM_VERSION=1.2.1"])
    image = f"{host}/builder:private"
    assert key(image, run_id="first") != key(image, run_id="other")
    assert key(image, run_id="first") == key(image, run_id="retry", image_scope="first")
    by_digest = f"{host}/builder@sha256:{'0' * 64}"
    assert key(by_digest, run_id="first") == key(by_digest, run_id="other")


def test_an_automatic_retry_keeps_its_key_whatever_the_registry_says_now(host, pull_secrets):
    image = f"{host}/builder:moving"
    unknown = key(image, run_id="first")
    push(host, "moving", ["TRT_LLM_VERSION=1.2.1"])
    assert key(image, resolved_image=image, image_scope="first") == unknown
    known, pinned = key(image), resolve(image)[0].image
    push(host, "moving", ["TRT_LLM_VERSION=1.2.1", "NEW=1"])
    assert key(image, resolved_image=pinned, resolved_version="1.2.1") == known != key(image)


def write_logins(folder, *secrets):
    """Each Secret maps addresses to passwords."""
    for index, passwords in enumerate(secrets):
        auths = {address: {"username": CREDENTIALS[0], "password": word} for address, word in passwords.items()}
        (folder / str(index)).mkdir(exist_ok=True)
        (folder / f"{index}/.dockerconfigjson").write_text(json.dumps({"auths": auths}))


def test_a_dropped_connection_is_tried_again(host, pull_secrets):
    digest, cuts = push(host, "flaky", ["TRT_LLM_VERSION=1.2.1"]), [True]
    with relay(int(host.partition(":")[2]), on_sent=lambda _: cuts and cuts.pop()) as port:
        write_logins(pull_secrets.parent, {f"127.0.0.1:{port}": CREDENTIALS[1]})
        assert resolve(f"127.0.0.1:{port}/builder:flaky")[0].image.endswith(digest)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_registry_is_tried_again(host, pull_secrets, status):
    digest, refusals = push(host, "busy", ["TRT_LLM_VERSION=1.2.1"]), [status] * 2

    class Front(BaseHTTPRequestHandler):
        def do_GET(self):
            if refusals:
                self.send_error(refusals.pop())
                return
            accept = {"Accept": self.headers.get("Accept", "*/*")}
            answer = httpx.get(f"http://{host}{self.path}", headers=accept, auth=CREDENTIALS)
            self.send_response(answer.status_code)
            for name in answer.headers.keys() & {"content-type", "content-length", "docker-content-digest"}:
                self.send_header(name, answer.headers[name])
            self.end_headers()
            self.wfile.write(answer.content)

    with HTTPServer(("127.0.0.1", 0), Front) as front:
        threading.Thread(target=front.serve_forever, args=[0.02], daemon=True).start()
        name = f"127.0.0.1:{front.server_port}/builder"
        try:
            resolved, warnings = resolve(f"{name}:busy")
        finally:
            front.shutdown()
    assert (resolved.image, warnings, refusals) == (f"{name}@{digest}", [], [])


def test_each_matching_login_is_tried(host, pull_secrets):
    digest = push(host, "logins", ["TRT_LLM_VERSION=1.2.1"])
    write_logins(pull_secrets.parent, {host: "expired"}, {host.replace("127", "*", 1): CREDENTIALS[1]})
    assert resolve(f"{host}/builder:logins")[0].image.endswith(digest)


def test_logins_match_as_the_kubelet_matches_them(tmp_path):
    matching = ["eu.r.test/team/app", "https://eu.r.test/v2/team", "eu.r.test", "*.r.test"]
    others = ["eu.r.test/other", "eu.r.test:5000", "*.test", "r.test", "https://index.docker.io/v1/"]
    write_logins(tmp_path, {address: address for address in [*others, *reversed(matching)]}, {})
    (tmp_path / "1/.dockerconfigjson").write_text("not JSON")
    assert [password for _, password in logins_for(tmp_path, "eu.r.test", "team/app")] == matching
    assert [password for _, password in logins_for(tmp_path, "docker.io", "library/app")] == others[-1:]


def test_a_tag_gives_a_digest_and_a_version(host, pull_secrets):
    digest = push(host, "good", ["PATH=/bin", "TRT_LLM_VERSION=1.2.1"])
    resolved, warnings = resolve(f"{host}/builder:good")
    assert (resolved.image, resolved.tensorrt_llm_version, warnings) == (f"{host}/builder@{digest}", "1.2.1", [])

    shutil.rmtree(pull_secrets)
    resolved, (warning,) = resolve(f"{host}/builder:good")
    assert resolved.image == f"{host}/builder:good"
    assert "credential not found. It runs as named" in warning


def test_an_image_without_the_library_cannot_build_an_engine(host, pull_secrets):
    push(host, "plain", [])
    with pytest.raises(BuildError, match="TensorRTCheckpoint or PyTorchCheckpoint") as error:
        resolve(f"{host}/builder:plain")
    assert error.value.reason is Reason.VERSION_MISMATCH
    assert resolve(f"{host}/builder:plain", tensorrtLlmVersion="1.2.1")[0].tensorrt_llm_version == "1.2.1"


def test_a_digest_with_a_declared_version_needs_no_registry(host):
    image = f"{host}/absent@sha256:{'0' * 64}"
    resolved, warnings = resolve(image, tensorrtLlmVersion="1.2.1")
    assert (resolved.image, warnings) == (image, [])


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("builder", ("builder", "docker.io", "library/builder", "latest")),
        ("team/builder:1", ("team/builder", "docker.io", "team/builder", "1")),
        ("example.com:5000/a/b:1@sha256:c", ("example.com:5000/a/b", "example.com:5000", "a/b", "sha256:c")),
        ("localhost/b", ("localhost/b", "localhost", "b", "latest")),
    ],
)
def test_references(image, expected):
    assert parse_reference(image) == Reference(*expected)
