import json
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from enginebuild_cli.documents import MAX_FILE_BYTES, read_builds
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.parsing import ParseError, parse_documents
from tests.support.cli import enginebuild, resource

BUILD = resource(parallelism={"tensor": 2}) | {"metadata": {"name": "demo", "annotations": {"by": "é😀"}}}
TEXT = yaml.safe_dump(BUILD, allow_unicode=True)
OTHER = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hf"}}
FROM_SERVER = BUILD | {
    "metadata": BUILD["metadata"] | {"resourceVersion": "7", "creationTimestamp": "2026-01-02T03:04:05Z"},
    "status": {"observedGeneration": 3, "later": True},
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_builds([str(tmp_path / "f")])

    return read


SAVED = {
    "documents": f"---\n# only a comment\n---\n{yaml.safe_dump(OTHER)}---\n{TEXT}...\n",
    "list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [OTHER, FROM_SERVER]}),
    "json with tabs": json.dumps(BUILD, indent="\t"),
    "json stream": json.dumps(OTHER) + json.dumps(BUILD),
    "json array": json.dumps([BUILD]),
    "flow style": yaml.safe_dump(BUILD, default_flow_style=True),
    "bom and crlf": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "bom and two json values": (json.dumps(OTHER) + json.dumps(BUILD)).encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "whole float": TEXT.replace("tensor: 2", "tensor: 2.0"),
    "merge": TEXT.replace("tensor: 2", "<<: {tensor: 4}\n    tensor: 2"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_manifest_means_the_same_however_it_was_saved(read, form):
    assert read(SAVED[form]) == read(TEXT)


REFUSED = {
    "tensr: unknown field; did you mean tensor?": TEXT.replace("tensor:", "tensr:"),
    "did you mean claimName?": TEXT.replace("claimName", "claim_name"),
    "did you mean spec.parallelism.tensor?": TEXT.replace("  parallelism:\n    tensor", "  tensor"),
    "did you mean annotations?": TEXT.replace("annotations", "anotations"),
    "did you mean TensorRTCheckpoint?": TEXT.replace("TensorRTCheckpoint", "tensorrt-checkpoint"),
    "did you mean int4_awq?": yaml.safe_dump(resource(quantization={"format": "int4-awq"})),
    "'EngineBiuld'; did you mean EngineBuild?": TEXT + "---\n" + TEXT.replace("EngineBuild", "EngineBiuld"),
    "has no `kind`": TEXT.replace("kind:", "Kind:"),
    "put it in quotes": TEXT.replace("path: model", "path: 1e3"),
    "not the text '2'": TEXT.replace("tensor: 2", "tensor: '2'"),
    "line 3: duplicate key 'kind', first set on line 1": "kind: a\nb: c\nkind: a",
    "duplicate key 'kind'": '{"kind": 1, "kind": 2}',
    "spaces, not tabs": "a:\n\tb: c",
    "no-break space": TEXT.replace("kind: ", "kind:\N{NO-BREAK SPACE}"),
    "Markdown fence": f"```yaml\n{TEXT}```",
    "lower-case letters": TEXT.replace("demo", "My_Build"),
    "byte order mark": (yaml.safe_dump(OTHER) + "---\n").encode("utf-8-sig") + TEXT.encode("utf-8-sig"),
    "control characters are not allowed. Save the file as UTF-8": TEXT.encode("utf-16-be"),
    "UTF-8 octet. Save the file as UTF-8": TEXT.encode().replace(b"path: model", "path: café".encode("latin-1")),
    "render it first": "a: {{ .Values.a }}",
    "limit of 1 MiB": BOMB,
    "limit of 8 MiB": "#" * (MAX_FILE_BYTES + 1),
    "limit of 64 levels": "[" * 100_000,
    "line 1: it is nested deeper": "a: " + "[" * 100_000,
    "no earlier, finished anchor": "a: &a [*a]",
    "holds no document": yaml.safe_dump(OTHER),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_names_the_cause(read, words):
    with pytest.raises(UnreadableInputError) as refusal:
        read(REFUSED[words])
    assert words in str(refusal.value)


def test_scalars_mean_what_they_mean_to_kubectl():
    scalars = "y N on Off tRue ~ 010 08 0o17 0x1F 0b11 1_000 1e3 1.5e-6 .5 2. +1 1:30 2026-01-02 1e999 = '1' _1 1.2.3"
    text = "apiVersion: a/v1\nkind: A\nmetadata: {name: a}\nmerged: {a: 1, <<: [{a: 2, b: 2}, {b: 3}]}\nvalues:\n"
    text += "".join(f"- {scalar}\n" for scalar in [*scalars.split(), "!!str 1", "!!int '1'"])
    command = ["kubectl", "patch", "--local", "--type=merge", "--patch={}", "--filename=-", "--output=json"]
    theirs = json.loads(subprocess.check_output(command, input=text, text=True))
    assert json.dumps(parse_documents(text.encode()), sort_keys=True) == json.dumps([theirs], sort_keys=True)


@given(st.text("ab1 \n\t-:[]{},&*<!?'\"#|.\0\ufeff", max_size=30))
def test_any_text_is_parsed_or_refused(text):
    try:
        documents = parse_documents(text.encode())
    except ParseError:
        return
    assert json.loads(json.dumps(documents)) == documents


def test_files_folders_and_standard_input_add_up(tmp_path):
    (tmp_path / "b.yml").write_text(yaml.safe_dump(resource("b")))
    (tmp_path / "secret.yaml").write_text(yaml.safe_dump(OTHER))
    (tmp_path / "config.txt").write_text("{}")
    arguments = ["-f", "-", "-f", tmp_path, "--model-config", tmp_path / "config.txt", "-o", "json"]
    result = enginebuild("plan", *arguments, stdin=TEXT)
    assert [plan["name"] for plan in json.loads(result.stdout)["results"]] == ["demo", "b"]
