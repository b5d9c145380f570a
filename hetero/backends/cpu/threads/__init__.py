"""The native threads that share a launch, and the way to stop them."""
