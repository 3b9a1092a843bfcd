"""From what the user typed to the indexer IR and a chain of steps. Nothing here knows about strides or kernels."""
