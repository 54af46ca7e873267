"""Matrix instructions, asynchronous copies and barriers. Each is the chip's own if it has one, or else `portable`."""

from . import barriers, copies, fragments, groups, products, tensor_maps, transfers

__all__ = ["barriers", "copies", "fragments", "groups", "products", "tensor_maps", "transfers"]
