"""The kernel library. Each function gives the kind of array that it was given, and takes `out=`."""

from . import random
from .attention import attention
from .convolution import conv2d
from .counting import bincount, histogram
from .elementwise import astype, copy, map, transpose
from .norms import layer_norm, log_softmax, logsumexp, rms_norm, softmax
from .parts.reduce import cube_reduce, plane_reduce
from .parts.scan import cube_scan, plane_scan
from .parts.sort import cube_sort
from .products import matmul
from .quantisation import dequantise, quantise
from .reductions import all, any, argmax, argmin, max, mean, min, prod, reduce, std, sum, var
from .scans import cumprod, cumsum, scan
from .selection import compact, nonzero, scatter_add, take
from .sorting import argsort, sort, topk

permute_dims = transpose

__all__ = [
    "all", "any", "argmax", "argmin", "argsort", "astype", "attention", "bincount", "compact", "conv2d", "copy",
    "cube_reduce", "cube_scan", "cube_sort", "cumprod", "cumsum", "dequantise", "histogram", "layer_norm",
    "log_softmax", "logsumexp", "map", "matmul", "max", "mean", "min", "nonzero", "permute_dims", "plane_reduce",
    "plane_scan", "prod", "quantise", "random", "reduce", "rms_norm", "scan", "scatter_add", "softmax", "sort", "std",
    "sum", "take", "topk", "transpose", "var",
]  # fmt: skip
