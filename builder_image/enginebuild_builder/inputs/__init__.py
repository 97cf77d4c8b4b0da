"""From a build's sources to local files: models, adapters and data sets."""
