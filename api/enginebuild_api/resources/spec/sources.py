"""Where a model, and any other input, comes from."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from enginebuild_api.records import CrossFieldRule, Input, exactly_one_of

ObjectName = Annotated[
    str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
]


class SecretRef(Input):
    name: ObjectName = Field(description="Name of a Secret in the build's namespace.")


class SecretKeyRef(SecretRef):
    key: str = Field("token", max_length=253, pattern=r"^[-._a-zA-Z0-9]+$", description="Key in that Secret.")


class HuggingFaceSource(Input):
    repo: str = Field(
        max_length=200,
        pattern=r"^([A-Za-z0-9_][-A-Za-z0-9_.]*/)?[A-Za-z0-9_][-A-Za-z0-9_.]*$",
        description="Repository id, such as HuggingFaceTB/SmolLM2-135M.",
    )
    revision: str = Field(
        "main",
        min_length=1,
        max_length=255,
        description="Branch, tag or commit. It is resolved again only by a new attempt or a refresh.",
    )
    token_secret_ref: SecretKeyRef | None = Field(
        None, description="Access token for a gated or private repository. Only the prepare pod sees it."
    )


class VolumeSource(Input):
    claim_name: ObjectName = Field(description="A PersistentVolumeClaim in the build's namespace, mounted read-only.")
    path: str = Field(".", max_length=1024, description="Path inside the volume.")

    rules: ClassVar = (
        CrossFieldRule(
            cel="!self.path.startsWith('/') && !('/' + self.path + '/').contains('/../')",
            holds=lambda source: not source.path.startswith("/") and "/../" not in f"/{source.path}/",
            message="must be relative to the volume's root, without '..'",
            field="path",
        ),
    )


class S3Source(Input):
    uri: str = Field(max_length=1024, pattern=r"^s3://[^/]+(/.*)?$", description="s3://BUCKET/PREFIX.")
    endpoint: str | None = Field(
        None, max_length=253, pattern=r"^https?://[^/@ ]+/?$", description="The server's URL, when it is not Amazon's."
    )
    region: str | None = Field(None, max_length=63, pattern=r"^[-a-z0-9]+$", description="The bucket's region.")
    secret_ref: SecretRef | None = Field(
        None,
        description="A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Unset, the pod's workload identity is "
        "used, if it has one. Only the prepare or publish pod sees either.",
    )


class Source(Input):
    hugging_face: HuggingFaceSource | None = Field(None, description="A repository on the Hugging Face Hub.")
    volume: VolumeSource | None = Field(None, description="Files on a volume.")
    s3: S3Source | None = Field(None, description="Objects in S3.")

    rules: ClassVar = (exactly_one_of("hugging_face", "volume", "s3"),)


class ModelSource(Source):
    config: dict[str, Any] | None = Field(None, description="A config.json alone. The weights are random.")
    trust_remote_code: bool = Field(False, description="Allow Python code that comes with the model to run.")

    rules: ClassVar = (exactly_one_of("hugging_face", "volume", "s3", "config"),)


class DataFiles(Source):
    file: str | None = Field(
        None,
        min_length=1,
        max_length=1024,
        description="The JSON Lines, JSON, CSV, Parquet or text files to read: a path in the source, with * for any "
        "text. Unset, those of the train split for calibration and of the test split for validation, or else all.",
    )


class Dataset(DataFiles):
    column: str | None = Field(
        None,
        min_length=1,
        max_length=253,
        description="The column that holds text or chat messages, with dots for a nested one, such as body.messages. "
        "Unset, one named text, article, messages or the like.",
    )
    summary_column: str | None = Field(
        None,
        min_length=1,
        max_length=253,
        description="The column that holds a summary of the text, for ROUGE. Unset, one named highlights or summary.",
    )
