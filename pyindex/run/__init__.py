"""Runs chains: picks a back end, allocates, launches, and tells autograd."""
