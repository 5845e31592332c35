# mypy: ignore-errors
import torch


def source_places(x, dim, size, scale, coordinates):
    """Where each pixel of a resized axis lies in `x`. Worked out in float32."""
    old = x.shape[dim]
    scale = torch.tensor(scale or size / old, dtype=torch.float32)
    size = int(old * scale) if size is None else size
    places = torch.arange(size, dtype=torch.float32, device=x.device)
    if size == 1 and coordinates != "half_pixel":
        return places
    if coordinates == "align_corners":
        return places * (old - 1) / (size - 1)
    return (
        places / scale if coordinates == "asymmetric" else (places + 0.5) / scale - 0.5
    )


def resize_nearest(x, dim, coordinates, rounding, size=None, scale=None):
    """Resize one axis. PyTorch's `interpolate` would pick other pixels."""
    places = source_places(x, dim, size, scale, coordinates)
    if rounding.startswith("round"):
        places = places + (0.5 if rounding.endswith("ceil") else -0.5)
    down = rounding in ("floor", "round_prefer_ceil")
    places = places.floor() if down else places.ceil()
    return x.index_select(dim, places.long().clamp(0, x.shape[dim] - 1))


def blend(x, dim, places, weights):
    """Along `dim`, each row of `places` gives one weighted sum of pixels."""
    pixels = x.movedim(dim, -1)[..., places.long().clamp(0, x.shape[dim] - 1)]
    return (pixels * weights.to(x.dtype)).sum(-1).movedim(-1, dim)


def resize_linear(x, dim, coordinates, size=None, scale=None):
    """Resize one axis. PyTorch's `interpolate` would put the pixels elsewhere."""
    places = source_places(x, dim, size, scale, coordinates)[:, None]
    near = places.floor() + torch.arange(2, device=x.device)
    return blend(x, dim, near, 1 - (near - places).abs())


def resize_cubic(x, dim, coordinates, a, exclude_outside, size=None, scale=None):
    """Resize one axis with Keys' kernel."""
    places = source_places(x, dim, size, scale, coordinates)[:, None]
    near = places.floor() + torch.arange(-1, 3, device=x.device)
    d = (near - places).abs()
    inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    weights = torch.where(d <= 1, inner, outer)
    if exclude_outside:
        weights = weights * ((near >= 0) & (near < x.shape[dim]))
        weights = weights / weights.sum(1, keepdim=True)
    return blend(x, dim, near, weights)


def non_max_suppression(boxes, scores, limit, iou, min_score=-torch.inf, centred=False):
    """A row of (example, class, box) for each box that is kept, best first."""
    a, b = boxes[..., :2], boxes[..., 2:]
    low, high = (a - b / 2, a + b / 2) if centred else (a.minimum(b), a.maximum(b))
    areas = (high - low).prod(-1)
    rows = []
    for n in range(scores.shape[0]):
        for label, own in enumerate(scores[n]):
            left = own.argsort(descending=True, stable=True)
            left = left[own[left] > min_score]
            for _ in range(limit):
                if not len(left):
                    break
                best, left = left[0], left[1:]
                rows.append([n, label, int(best)])
                start = low[n, left].maximum(low[n, best])
                stop = high[n, left].minimum(high[n, best])
                shared = (stop - start).clamp(min=0).prod(-1)
                left = left[
                    ~(shared / (areas[n, left] + areas[n, best] - shared) > iou)
                ]
    return boxes.new_tensor(rows, dtype=torch.int64).reshape(-1, 3)


def roi_max_pool(x, rois, shape, scale):
    """Max-pool each region (example, x1, y1, x2, y2) to `shape`. Empty cells are 0."""

    def cells(first, last, count):
        step = (last - first + 1).clamp(min=1) / count
        edges = torch.arange(count + 1, device=x.device) * step
        bounds = torch.stack([edges[:-1].floor(), edges[1:].ceil()], 1) + first
        return [slice(*pair) for pair in bounds.clamp(min=0).long().tolist()]

    y = x.new_zeros(len(rois), x.shape[1], *shape)
    corners = rois[:, 1:].float() * scale
    corners = corners.sign() * (corners.abs() + 0.5).floor()
    for n, (x1, y1, x2, y2) in enumerate(corners):
        for i, rows in enumerate(cells(y1, y2, shape[0])):
            for j, columns in enumerate(cells(x1, x2, shape[1])):
                cell = x[int(rois[n, 0]), :, rows, columns]
                if cell.numel():
                    y[n, :, i, j] = cell.amax((1, 2))
    return y
