"""The few definitions that several parts share. Nothing here imports torch."""
