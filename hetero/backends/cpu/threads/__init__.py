"""The pool of native threads that share a launch, and the means to stop a launch."""
