"""From a model's config.json to its shape and family."""
