"""Popular models' shapes, and preflight on a spec fragment."""

import json
from pathlib import Path

DATA = Path(__file__).parents[1] / "api" / "data"
MODELS = {model["name"]: model for model in json.loads((DATA / "models.json").read_text())}
