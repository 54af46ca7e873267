"""`ops.conv2d`, against NumPy in `f64`."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import cubelet as cb
from cubelet import ops
from cubelet.ops.convolution import depthwise

on_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def numbers(type, *shape):
    """Their sums are exact in `f32`."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(type.dtype)


def reference(x, w, stride=1, padding=0, dilation=1, groups=1):
    stride, padding, dilation = (np.broadcast_to(each, 2) for each in (stride, padding, dilation))
    x = np.pad(x.astype(float), ((0, 0), (0, 0), *((p, p) for p in padding)))
    windows = sliding_window_view(x, (np.array(w.shape[2:]) - 1) * dilation + 1, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(windows, groups, 1), np.split(w.astype(float), groups), strict=True)
    return np.concatenate([np.einsum("nchwrs,kcrs->nkhw", *pair, optimize=True) for pair in pairs], 1)


def stored_last(x):
    return x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


CASES = [
    (cb.f16, (2, 16, 9, 7), (24, 16, 3, 3), {"padding": 1}),
    (cb.bf16, (1, 3, 15, 17), (10, 3, 5, 3), {"stride": (2, 3), "padding": (3, 0), "dilation": (1, 2)}),
    (cb.f32, (2, 12, 6, 6), (18, 4, 2, 3), {"groups": 3, "padding": 1}),
    (cb.f16, (2, 20, 5, 7), (9, 20, 1, 1), {}),
    (cb.i8, (1, 16, 8, 8), (16, 16, 3, 3), {"stride": 2}),
    (cb.bf16, (2, 8, 11, 9), (8, 1, 3, 3), {"groups": 8, "padding": 1}),
    (cb.f32, (1, 3, 12, 13), (6, 1, 5, 4), {"groups": 3, "stride": 2, "padding": 2, "dilation": (2, 1)}),
]


@pytest.mark.parametrize("arrange", [np.asarray, stored_last], ids=["planar", "last"])
@pytest.mark.parametrize(("type", "pictures", "filters", "options"), CASES, ids=str)
def test_windows_groups_and_orders(call, type, pictures, filters, options, arrange):
    x, w = arrange(numbers(type, *pictures)), arrange(numbers(type, *filters))
    found = call(ops.conv2d, x, w, **options)
    assert found.dtype == (type if type.is_float else cb.i32).dtype
    assert np.array_equal(found, reference(x, w, **options).astype(found.dtype))
    assert call.device != "cpu" or found.strides == arrange(found).strides


@pytest.mark.parametrize(("groups", "size", "is_last"), [(1, 3, True), (2, 3, False), (8, 3, True), (1, 1, False)])
def test_a_bias_and_an_epilogue(call, groups, size, is_last):
    x, w, bias = numbers(cb.f16, 2, 8, 6, 7), numbers(cb.f16, 8, 8 // groups, size, size), numbers(cb.f32, 8)
    expected = np.maximum(reference(x, w, padding=size // 2, groups=groups) + bias[:, None, None], 0) + x
    x, w, expected = (each.transpose(0, 2, 3, 1).copy() if is_last else each for each in (x, w, expected))
    options = {"padding": "same", "groups": groups, "channels_last": is_last}
    call(ops.conv2d, x, w, bias, **options, epilogue=lambda y, old: max(y, 0) + old, extras=x, out=x)
    assert np.array_equal(x, expected)


@pytest.mark.parametrize(
    ("filters", "options", "message"),
    [
        ((4, 5, 3, 3), {}, r"\(1, 6, 5, 5\).*\(4, 5, 3, 3\).*1 groups"),
        ((4, 2, 3, 3), {"groups": 3}, "3 groups"),
        ((4, 6, 3, 3), {"dilation": 3}, "larger than the pictures"),
        ((4, 6, 3, 3), {"stride": 0}, "`stride`"),
        ((4, 6, 2, 2), {"padding": "same"}, "`padding`"),
        ((4, 6, 3), {}, "four axes"),
    ],
)
def test_mismatches_show_both_sides(filters, options, message):
    with pytest.raises(ValueError, match=message):
        ops.conv2d(np.ones((1, 6, 5, 5)), np.ones(filters), **options)


@pytest.mark.parametrize("device", ["cuda", "hip64"], indirect=True)
def test_a_depthwise_kernel_prefetches_within_its_pictures(call, monkeypatch):
    x, w = stored_last(numbers(cb.f16, 3, 32, 9, 7)), numbers(cb.f16, 32, 1, 3, 3)
    monkeypatch.setattr(depthwise, "AHEAD_BYTES", 40)
    assert (call(ops.conv2d, x, w, padding=1, groups=32) == reference(x, w, padding=1, groups=32)).all()


def test_hoppers_kernel_never_multiplies_the_next_groups_channels(as_hopper):
    x, w = stored_last(numbers(cb.bf16, 1, 96, 9, 9)), numbers(cb.bf16, 32, 48, 2, 2)
    expected = reference(x, w, groups=2).astype(cb.bf16.dtype)
    x[:, 48:] = np.nan
    assert np.array_equal(ops.conv2d(x, w, groups=2)[:, :16], expected[:, :16])


LARGE = [
    (cb.bf16, (5, 72, 29, 31), (136, 72, 3, 3), {"padding": 1}),
    (cb.f16, (4, 128, 30, 30), (128, 32, 3, 2), {"groups": 4, "stride": 2, "padding": (0, 2), "dilation": 2}),
    (cb.bf16, (3, 144, 20, 21), (120, 48, 3, 3), {"groups": 3, "padding": 1}),
    (cb.f16, (3, 160, 20, 21), (144, 80, 3, 3), {"groups": 2}),
    (cb.f32, (8, 96, 28, 28), (200, 48, 3, 3), {"groups": 2}),
    (cb.f32, (6, 48, 28, 28), (200, 48, 3, 3), {"padding": 1}),
    (cb.f16, (3, 3, 100, 100), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
]


@on_cuda
@pytest.mark.parametrize(("type", "pictures", "filters", "options"), LARGE, ids=str)
def test_large_sizes(call, type, pictures, filters, options):
    x, w = stored_last(numbers(type, *pictures)), numbers(type, *filters)
    assert np.array_equal(call(ops.conv2d, x, w, **options), reference(x, w, **options).astype(type.dtype))
