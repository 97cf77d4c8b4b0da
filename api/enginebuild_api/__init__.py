"""The EngineBuild API: models, rules, keys and plans. Pure: no I/O."""
