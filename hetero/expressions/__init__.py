"""Array expressions: graphs of results that are not yet computed, and the kernels for them."""
