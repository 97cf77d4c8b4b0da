"""A build's inputs. Each kind says which of a source's files it needs, and checks them."""

from enginebuild_api.dit import dit_shape
from enginebuild_api.facts import Facts
from enginebuild_api.spec import MODEL
from enginebuild_builder.inputs.adapter import open_adapter
from enginebuild_builder.inputs.base import Input
from enginebuild_builder.inputs.diffusion import open_diffusion
from enginebuild_builder.inputs.model import open_model
from enginebuild_builder.sources import Sources


def open_inputs(sources: Sources) -> tuple[Facts, dict[str, Input]]:
    """The weights that the build reads, by field, and what their configs say. Reads only those configs."""
    if dit := sources.request.spec.diffusion:
        return Facts(shape=dit_shape(dit)), open_diffusion(sources, dit)
    shape, model = open_model(sources)
    inputs, adapters = {}, []
    for field in sources.request.spec.adapters():
        adapter, inputs[field] = open_adapter(field, sources.open(field), shape)
        adapters.append(adapter)
    # The model comes last, so that an adapter that does not fit it is found before the long download.
    return Facts(shape=shape, adapters=adapters), inputs | {MODEL: model}
