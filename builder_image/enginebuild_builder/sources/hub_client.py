"""Moved to hub_repo.py."""

from enginebuild_builder.sources.hub_repo import HubRepo

HubClient = HubRepo
