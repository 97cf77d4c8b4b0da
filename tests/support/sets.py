"""EngineBuildSets for tests."""

from tests.support.cli import resource


def axis(name, **values):
    return {"name": name, "values": [{"name": value, "spec": spec} for value, spec in values.items()]}


DTYPES = axis("dtype", fp16={"dtype": "float16"}, bf16={"dtype": "bfloat16"})
SPLITS = axis("tp", tp1={}, tp2={"parallelism": {"tensor": 2}})


def set_document(*matrix, name="demo", template=None, **spec):
    """Unvalidated checkpoints of the folder `model` on the claim `models`, unless `template` says otherwise."""
    template = {"spec": resource(**(template or {}))["spec"]}
    return resource(name) | {"kind": "EngineBuildSet", "spec": {"template": template, "matrix": list(matrix), **spec}}
