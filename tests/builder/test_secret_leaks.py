"""No Secret's value, in any shape, leaves by any failing path. The values are made up and the servers are ours."""

import base64
import json
import logging
import os
import socketserver
import threading
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from enginebuild_api.errors import Reason
from enginebuild_api.protocol import request as request_module
from enginebuild_api.protocol.redaction import redact
from enginebuild_api.protocol.request import credentials_folder, hub_token_file
from enginebuild_api.resources.build import parse_build
from enginebuild_builder.pipeline import requirements
from enginebuild_builder.pipeline.failures import failure_of
from enginebuild_builder.pipeline.local import local_request, run_locally
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.workspace.run_folder import RunFolder
from tests.support.cli import resource
from tests.support.models import write_model
from tests.support.stored import Stored

# Every word of a value has this in it, which no escaping changes. So any word that gets out is seen.
MARK = "zq7x"
WORDS = st.text("abcXYZ019", min_size=4, max_size=12).map(lambda text: f"{MARK}{text}".encode())
JOINTS = st.sampled_from([*map(str.encode, ["\n", "\r\n", "\r", "\t", *" '\"\\:/+=%,<&é\x7f\x01"]), b"\xff", b""])
VALUES = st.builds(
    lambda pairs, last, times: b"".join(word + joint for word, joint in pairs) * times + last,
    st.lists(st.tuples(WORDS, JOINTS), max_size=3),
    WORDS,
    st.sampled_from([1, 1, 40]),
)
FAULTS = st.sampled_from(["hangs up", "garbles", 200, 400, 401, 403, 404, 429, 500])
TWO_LINES, PLAIN = b"user: zq7xferry\npass: zq7xmadeup", b"zq7xmadeup"
LOGIN = {"AWS_ACCESS_KEY_ID": b"tester", "AWS_SECRET_ACCESS_KEY": b"other-secret"}
HUB, BUCKET = {"huggingFace": {"repo": "org/tiny"}}, {"s3": {"uri": "s3://bucket/model"}}
S3_KEYS = [*LOGIN, "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_ENDPOINT_URL"]
quick = settings(max_examples=15, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck))


class Echo(socketserver.StreamRequestHandler):
    """Fails, and quotes the credentials that it was sent wherever it can."""

    def handle(self):
        lines = list(iter(lambda: self.rfile.readline().strip(), b""))
        if not lines:
            return
        self.server.requests += 1
        sent = b" ".join(line.partition(b": ")[2] for line in lines if MARK.encode() in line)
        for line in lines:
            if b": Basic " in line:
                sent += base64.b64decode(line.split()[-1]).replace(b"\n", b" ").replace(b"\r", b" ")
        if self.server.fault == "garbles":
            self.wfile.write(b"HTTP/1.1 " + sent + b"\r\n\r\n")
        elif self.server.fault != "hangs up":
            text = sent.decode(errors="replace")
            body = json.dumps({"error": text, "errors": [{"code": "UNKNOWN", "message": text}]}).encode()
            if b"/bucket" in lines[0]:
                body = b"<Error><Code>%s</Code></Error>" % sent.replace(b"&", b"&amp;").replace(b"<", b"&lt;")
            status = self.server.fault if sent or b"/v2/" not in lines[0] else 401
            head = b"HTTP/1.1 %d No\r\nConnection: close\r\nContent-Length: %d\r\n" % (status, len(body))
            quoted = b"".join(b"%s: %s\r\n" % (name, sent) for name in (b"X-Error-Message", b"X-HF-Warning"))
            self.wfile.write(head + quoted + b'WWW-Authenticate: Basic realm="tests"\r\n\r\n' + body)


@pytest.fixture
def server(monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.requests, server.fault, server.host = 0, 401, f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setattr("time.sleep", lambda _: None)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        for name in ("HF_ENDPOINT", "AWS_ENDPOINT_URL"):
            monkeypatch.setenv(name, f"http://{server.host}")
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "model").parent


@pytest.fixture
def pod(tmp_path_factory, capfd, caplog, monkeypatch, models):
    """Fails a build with these Secrets, and looks at all that it shows or stores. Events quote the status."""
    caplog.set_level(logging.WARNING)

    def run(variables=None, files=None, image=None, **spec):
        folder, field = tmp_path_factory.mktemp("pod"), "spec.publish" if "publish" in spec else "spec.model"
        with monkeypatch.context() as patch:
            patch.setattr(request_module, "CREDENTIALS_MOUNT", str(folder / "secrets"))
            secret = hub_token_file(field).parent if spec.get("model") == HUB else credentials_folder(field)
            (mount := folder / ("pull/0" if image else secret)).mkdir(parents=True)
            for key, value in (files or {}).items():
                (mount / key).write_bytes(value)
            for name, value in (variables or {}).items():
                patch.setenv(name, os.fsdecode(value))
            build, shown = parse_build(resource(**spec)), []
            if "publish" in spec:
                report = Stored(folder / "workspace", {"config.json": 9}).publish(spec["publish"])
                result = RunFolder(local_request(build.spec, folder / "workspace", {})).write_report(report)
            elif image:
                patch.setattr(request_module, "PULL_SECRETS_MOUNT", str(mount.parent))
                patch.setattr(requirements, "PULL_SECRETS_MOUNT", str(mount.parent))
                request = local_request(build.spec, folder / "workspace", {"models": models}).replace(stage_image=image)
                result = RunFolder(request).write_report(prepare(request, shown.append)[0])
            else:
                result = run_locally(build, folder / "workspace", {}, shown.append).status
        stored = [path.read_text(errors="replace") for path in (folder / "workspace").rglob("*") if path.is_file()]
        for text in (result.model_dump_json(), str(shown), *capfd.readouterr(), caplog.text, *stored):
            assert MARK not in text
        return result

    return run


@quick
@given(value=VALUES, fault=FAULTS)
@example(value=TWO_LINES, fault=401)
@example(value=PLAIN + b"'\\" + PLAIN, fault="garbles")
def test_a_hub_token(pod, server, value, fault):
    server.fault = fault
    assert pod({"HF_TOKEN": value}, model=HUB).diagnosis
    assert pod(files={"token": value}, model=HUB).diagnosis


@pytest.mark.parametrize("value", [PLAIN + b"\0", PLAIN.decode().encode("utf-16"), (PLAIN + b"\n") * 20_000], ids=len)
def test_a_hub_token_that_no_variable_can_hold(pod, server, value):
    status = pod(files={"token": value}, model=HUB)
    assert any("spec.model.huggingFace.tokenSecretRef" in condition.message for condition in status.conditions)
    assert server.requests == 0


@pytest.mark.parametrize("key", S3_KEYS)
@quick
@given(value=VALUES, fault=FAULTS, path=st.sampled_from(["source", "publish", "variables"]))
@example(value=TWO_LINES, fault=403, path="source")
@example(value=PLAIN, fault=403, path="publish")
def test_an_s3_secret(pod, server, key, value, fault, path):
    server.fault, secret = fault, LOGIN | {key: value}
    if path == "publish":
        pod(files=secret, publish=BUCKET)
    elif path == "variables" and key in S3_KEYS[:3]:
        assert pod(secret, model=BUCKET).diagnosis
    else:
        assert pod(files=secret, model=BUCKET).diagnosis


@pytest.mark.parametrize("use", ["publish", "pull"])
@pytest.mark.parametrize("shape", ["file", "auth", "encoded", "encoded pair", "password", "registrytoken"])
@settings(quick, max_examples=5)
@given(value=VALUES, fault=st.sampled_from(["garbles", 400, 401, 403]))
@example(value=PLAIN, fault=400)
def test_a_registry_login(pod, server, use, shape, value, fault):
    server.fault, text = fault, value.decode(errors="replace")
    entry = {
        "encoded": {"auth": base64.b64encode(value.replace(b":", b"")).decode()},
        "encoded pair": {"auth": base64.b64encode(b"tester:" + value).decode()},
        "password": {"username": "tester", "password": text},
    }.get(shape, {shape: text})
    login = value if shape == "file" else json.dumps({"auths": {server.host: entry}}).encode()
    if use == "pull":
        report = pod(files={".dockerconfigjson": login}, image=f"{server.host}/builder")
        assert "cannot look up" in str(report.warnings), report.failure
        return
    target = {"oci": {"repository": f"{server.host}/models", "plainHttp": True}}
    assert pod(files={".dockerconfigjson": login}, publish=target).failure.reason is Reason.PUBLISH_FAILED


def test_a_value_that_cannot_be_sent_is_refused_by_name_before_any_request(pod, server):
    refusals = {"spec.model.huggingFace.tokenSecretRef": pod({"HF_TOKEN": TWO_LINES}, model=HUB)}
    for key in S3_KEYS:
        refusals[f"spec.model.s3.secretRef: {key}"] = pod(files=LOGIN | {key: TWO_LINES}, model=BUCKET)
    for words, status in refusals.items():
        assert (status.attempts[0].reason, status.diagnosis.retryable) == (Reason.SOURCE_ACCESS_DENIED, False)
        assert any(words in condition.message for condition in status.conditions)
    assert server.requests == 0


@given(VALUES)
def test_a_known_secret_is_masked_however_it_is_quoted(value):
    text = os.fsdecode(value)
    forms = [text, repr(text), repr(value), repr(repr(value)), json.dumps(text), quote(value), *text.splitlines()]
    for form in (*forms, " ".join(text.split())):
        assert MARK not in redact(f"bad value {form}.", [text])


def test_a_secret_is_masked_before_a_message_is_cut(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", MARK * 300)
    assert MARK not in failure_of(ValueError(f"bad value {MARK * 300}"), "prepare").model_dump_json()
