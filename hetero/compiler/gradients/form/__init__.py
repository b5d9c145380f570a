"""The functional form of the IR, and the analyses of it that gradients need."""
