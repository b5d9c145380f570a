"""How to install NVIDIA's compiler. Several error messages end with this advice."""

INSTALL = (
    'run `pip install ".[cuda]"` in hetero\'s folder (".[cuda12]" for a driver older than 580, '
    "or a GPU below compute capability 7.5)."
)
