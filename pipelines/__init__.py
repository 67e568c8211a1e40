"""Whole jobs and the `incdt` command. Nothing here is public but the command itself."""
