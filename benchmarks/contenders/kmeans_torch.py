"""The halves of an iteration of k-means in torch, in several forms. None waits for the GPU or restarts a cluster."""

import torch

COPIES = 256  # of the sums, so that fewer updates meet


def by_product(points, centres):
    return torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)


def by_fused_product(points, centres):
    return (centres.square().sum(1) - 2 * (points @ centres.T)).argmin(1)


def by_differences(points, centres):
    return sum((points[:, c, None] - centres[:, c]).square() for c in range(points.shape[1])).argmin(1)


def means(points, labels, centres, copies):
    count, places = len(centres), labels
    if copies > 1:
        places = labels + count * (torch.arange(len(labels), device=labels.device) % copies)
    points = points.float()
    sums = points.new_zeros(copies * count, points.shape[1]).index_add_(0, places, points)
    sizes = points.new_zeros(copies * count).index_add_(0, places, points.new_ones(len(points)))
    sums, sizes = sums.view(copies, count, -1).sum(0), sizes.view(copies, count, 1).sum(0)
    return torch.where(sizes > 0, sums / sizes, centres).to(centres.dtype)


def forms(columns):
    """Those that find the labels, and those that find the centres."""
    copies = COPIES if columns <= 8 else 1

    def update(points, labels, centres):
        return means(points, labels, centres, copies)

    fused = by_differences if columns <= 8 else by_fused_product
    return [by_product, torch.compile(fused, dynamic=False)], [update, torch.compile(update, dynamic=False)]
