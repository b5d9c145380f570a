"""NumPy on any device: `import hetero.numpy as np`. See docs/numpy.md.

Functions have NumPy's names and arguments, and give `ht.Array`s. Expressions are fused into
kernels. Types and constants are NumPy's own.
"""

import sys as _sys
from importlib import import_module as _import_module
from typing import Any as _Any

import numpy as _numpy

from hetero.functions import methods as _methods
from hetero.functions.ufuncs import BY_NAME as _UFUNCS
from hetero.numpy import fft, lib, linalg, random
from hetero.numpy.namespaces import missing as _missing
from hetero.numpy.namespaces import publish as _publish

# The functions, by their module.
_FUNCTIONS = {
    "expressions.conversion": (
        "array asarray ascontiguousarray asfortranarray asnumpy astype copy from_dlpack "
    ),
    "expressions.masks": ("flatnonzero "),
    "functions.creation": (
        "arange blackman diag diag_indices empty empty_like eye fill_diagonal fromfunction full "
        "full_like geomspace hamming hanning identity indices ix_ linspace logspace meshgrid "
        "mgrid ndarray ogrid ones ones_like tri tril tril_indices triu triu_indices zeros "
        "zeros_like "
    ),
    "functions.elementwise": (
        "allclose angle array_equal clip copyto diff fix gradient isclose iscomplex isneginf "
        "isposinf isreal nan_to_num polyval round select sinc unwrap vander where "
    ),
    "functions.indexing": (
        "choose compress extract nonzero put put_along_axis ravel_multi_index take "
        "take_along_axis unravel_index "
    ),
    "functions.inspection": ("__array_namespace_info__ can_cast finfo iinfo result_type "),
    "functions.joining": (
        "append block c_ column_stack concatenate delete dstack hstack insert pad r_ repeat "
        "roll stack tile vstack "
    ),
    "functions.products": (
        "convolve correlate cross dot einsum inner kron matmul outer tensordot vdot vecdot "
    ),
    "functions.reductions": (
        "all any argmax argmin average count_nonzero cumprod cumsum cumulative_prod "
        "cumulative_sum max mean min nanargmax nanargmin nancumsum nanmax nanmean nanmin "
        "nanprod nanstd nansum nanvar prod ptp std sum trace trapezoid var "
    ),
    "functions.sorting": (
        "argpartition argsort argwhere digitize interp intersect1d isin lexsort partition "
        "searchsorted setdiff1d sort union1d unique unique_all unique_counts unique_inverse "
        "unique_values "
    ),
    "functions.statistics": (
        "bincount corrcoef cov histogram histogram2d histogram_bin_edges median nanmedian "
        "nanpercentile nanquantile percentile quantile "
    ),
    "functions.views": (
        "array_split atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to diagonal "
        "dsplit expand_dims flip fliplr flipud hsplit imag matrix_transpose moveaxis "
        "permute_dims ravel real reshape rollaxis rot90 split squeeze swapaxes transpose "
        "unstack vsplit "
    ),
}
_ALIASES = {
    "amax": "max", "amin": "min", "around": "round", "asanyarray": "asarray",
    "concat": "concatenate",
}  # fmt: skip
# These hold no array's elements, so NumPy's own will do.
_NUMPYS = (
    "False_ True_ bool bool_ broadcast_shapes byte cdouble complex128 complex64 complexfloating "
    "csingle double dtype e errstate euler_gamma exceptions float16 float32 float64 floating "
    "generic get_printoptions geterr half index_exp inexact inf int16 int32 int64 int8 int_ "
    "intc integer intp iscomplexobj isdtype isrealobj isscalar issubdtype iterable long "
    "longlong nan ndim ndindex newaxis number pi printoptions promote_types s_ set_printoptions "
    "seterr shape short signedinteger single size ubyte uint uint16 uint32 uint64 uint8 uintc "
    "uintp ulong ulonglong unsignedinteger ushort "
)

__array_api_version__ = _methods.API_VERSIONS[-1]

_ours: dict[str, _Any] = {**_UFUNCS, "fft": fft, "lib": lib, "linalg": linalg, "random": random}
for _module, _names in _FUNCTIONS.items():
    _ours |= {e: getattr(_import_module(f"hetero.{_module}"), e) for e in _names.split()}
_ours |= {alias: _ours[name] for alias, name in _ALIASES.items()}
_ours |= {name: getattr(_numpy, name) for name in _NUMPYS.split()}
globals().update(_ours)

__all__ = [*sorted(_ours)]  # noqa: PLE0604
_publish(_sys.modules[__name__], _numpy)


def __getattr__(name: str) -> _Any:
    raise _missing(__name__, _numpy, name)
