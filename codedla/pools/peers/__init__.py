"""Rounds with no root. docs/internals/teams.md describes the protocol."""
