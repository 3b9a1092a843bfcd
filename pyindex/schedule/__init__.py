"""Decisions about a loop nest that hold for every target."""
