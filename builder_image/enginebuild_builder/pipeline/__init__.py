"""Prepare, the stage driver and publish: the only code that knows their order."""
