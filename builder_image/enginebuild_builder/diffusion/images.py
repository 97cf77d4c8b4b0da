"""The check of sampled images, and sample.png."""

import math
from pathlib import Path

import torch
from torch import Tensor

from enginebuild_api.protocol.checks import at_least
from enginebuild_api.resources.results import Check

IMAGE = "image"
# On the scale of -1 to 1, about one of a channel's 256 levels.
_MIN_CONTRAST = 0.01
_IMAGES_IN_A_ROW = 4


def check_images(images: Tensor) -> Check:
    """Overflow and dead weights give images of one colour."""
    finite = bool(images.isfinite().all())
    contrast = float(images.clamp(-1, 1).std(dim=(2, 3)).amax(dim=1).min()) if finite else math.nan
    return at_least(IMAGE, "standard deviation of the flattest image", contrast, _MIN_CONTRAST)


def write_grid(images: Tensor, path: Path) -> None:
    from PIL import Image

    side, columns = images.shape[-1], min(len(images), _IMAGES_IN_A_ROW)
    grid = Image.new("RGB", (columns * side, math.ceil(len(images) / columns) * side))
    pixels = ((images.clamp(-1, 1) + 1) * 127.5).round().to(torch.uint8).permute(0, 2, 3, 1)
    for index, image in enumerate(pixels.numpy()):
        row, column = divmod(index, columns)
        grid.paste(Image.fromarray(image), (column * side, row * side))
    # A stored artifact must never hold half a file, so it is written beside the folder first.
    private = path.parent.with_name(f".{path.parent.name}.{path.name}")
    grid.save(private, format="PNG")
    private.replace(path)
