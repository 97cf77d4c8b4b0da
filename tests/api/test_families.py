"""A family or format that lacks something fails where it is described, and a family is named in few places."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from enginebuild_api.formats import FORMATS
from enginebuild_api.models.families import family_of
from enginebuild_api.models.family import STANDARD_LAYER, Family

ROOT = Path(__file__).parents[2]
PACKAGES = list(ROOT.glob("*/enginebuild_*/__init__.py"))
NAMES = [
    "llama|mistral|mixtral|granite|exaone|arctic",
    "qwen",
    "gemma(?!ll)",
    "internlm",
    r"\bphi",
    r"gpt-?[2j]|falcon",
]


@pytest.mark.parametrize("names", NAMES)
def test_a_family_is_named_in_at_most_three_files_outside_its_own(names):
    files = [path for package in PACKAGES for path in package.parent.rglob("*.py")]
    naming = [path for path in files if re.search(names, path.read_text(), re.IGNORECASE)]
    assert naming
    assert len([path for path in naming if path.parent.name != "families"]) <= 3, naming


@pytest.mark.parametrize("fields", [{"layer": STANDARD_LAYER}, {"model_type": "new"}])
def test_half_a_native_family_is_refused(fields):
    with pytest.raises(TypeError, match="NewForCausalLM needs layer and model_type"):
        Family("NewForCausalLM", **fields)


def test_an_unknown_architecture_has_no_layer_to_convert():
    with pytest.raises(TypeError, match="has no layer"):
        _ = family_of("NewForCausalLM").modules


@pytest.mark.parametrize("missing", ["weights", "scaling", "quant_algo"])
def test_half_a_format_is_refused(missing):
    with pytest.raises(TypeError, match="the format fp8 needs"):
        replace(FORMATS["fp8"], **{missing: None})
