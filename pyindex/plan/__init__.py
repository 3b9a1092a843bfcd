"""From a chain of steps to one address map, and from the map to the transfer that a kernel performs."""
