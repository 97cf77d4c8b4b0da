"""The checks that stand between an artifact and Ready."""
