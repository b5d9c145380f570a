"""Storage, kernels, launches and the dispatcher."""
