"""`map_reduce`. Keys are hashed to *partitions*, and each of those is reduced by one worker."""
