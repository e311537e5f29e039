"""A study: its file, the draws, the storage, the queue and the worker."""
