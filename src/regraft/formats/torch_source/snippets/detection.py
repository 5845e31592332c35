# mypy: ignore-errors
import torch
import torch.nn.functional as F


def non_max_suppression(
    boxes,
    scores,
    limit: int,
    iou: float,
    min_score: float = -torch.inf,
    centred: bool = False,
):
    """A row of (example, class, box) for each box that is kept, best first."""
    a, b = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    low, high = (a - b / 2, a + b / 2) if centred else (a.minimum(b), a.maximum(b))
    areas = (high - low)[..., 0] * (high - low)[..., 1]
    numbers = torch.arange(boxes.shape[1], device=boxes.device)
    examples = torch.arange(boxes.shape[0], device=boxes.device)[:, None, None]
    recording = torch.jit.is_tracing() or torch.compiler.is_compiling()
    left, picks = scores > min_score, [scores[:, :, :0].long()]
    for _ in range(min(limit, boxes.shape[1])):
        if not recording and not bool(left.any()):
            break
        best = scores.masked_fill(~left, -torch.inf).argmax(2, keepdim=True)
        picks.append(best.masked_fill(~left.gather(2, best), -1))
        start = low.maximum(low[:, 0][examples, best])
        sides = (high.minimum(high[:, 0][examples, best]) - start).clamp(min=0)
        shared = sides[..., 0] * sides[..., 1]
        overlap = shared / (areas + areas[:, 0][examples, best] - shared)
        left = left & ~(overlap > iou) & (numbers != best)
    kept = torch.cat(picks, 2)
    return torch.cat([(kept >= 0).nonzero()[:, :2], kept[kept >= 0][:, None]], 1)


def roi_cells(first, last, count: int) -> list[list[int]]:
    """Where each of `count` cells starts and stops."""
    step = (last - first + 1).clamp(min=1) / count
    edges = torch.arange(count + 1, device=first.device) * step
    bounds = torch.stack([edges[:-1].floor(), edges[1:].ceil()], 1) + first
    return torch.jit.annotate(list[list[int]], bounds.clamp(min=0).long().tolist())


def roi_max_pool(x, rois, shape: list[int], scale: float):
    """Max-pool each region (example, x1, y1, x2, y2) to `shape`. Empty cells are 0."""
    if torch.jit.is_tracing():
        raise RuntimeError("tracing would fix these regions: use torch.jit.script")
    y = x.new_zeros(len(rois), x.shape[1], shape[0], shape[1])
    corners = rois[:, 1:].float() * scale
    corners = corners.sign() * (corners.abs() + 0.5).floor()
    for n in range(len(rois)):
        image, (x1, y1, x2, y2) = x[int(rois[n, 0])], corners[n].unbind()
        for i, (top, bottom) in enumerate(roi_cells(y1, y2, shape[0])):
            for j, (left, right) in enumerate(roi_cells(x1, x2, shape[1])):
                cell = image[:, top:bottom, left:right]
                if cell.numel() > 0:
                    y[n, :, i, j] = cell.amax((1, 2))
    return y


def roi_samples(start, length, cells: int, samples: int, size: int):
    """Along one axis, the two pixels beside each sample of each cell, and weights."""
    if samples == 0:
        if torch.jit.is_tracing():
            raise RuntimeError("tracing would fix these regions: use torch.jit.script")
        samples = int((length / cells).ceil().clamp(min=0))
    firsts = start + torch.arange(cells, device=start.device) * (length / cells)
    steps = torch.arange(samples, device=start.device) + 0.5
    places = firsts[:, None] + steps * (length / cells) / samples
    inside = (places >= -1) & (places <= size)
    places = places.clamp(0, size - 1)
    low = places.floor()
    pixels = torch.cat([low, low + 1], 1).long().clamp(max=size - 1)
    part = places - low
    return pixels, torch.cat([(1 - part) * inside, part * inside], 1)


def roi_align(
    x,
    rois,
    examples,
    shape: list[int],
    scale: float,
    samples: int = 0,
    aligned: bool = True,
    largest: bool = False,
):
    """Sample each region (x1, y1, x2, y2) to `shape`, as ONNX's RoiAlign does."""
    starts = rois[:, :2] * scale - (0.5 if aligned else 0.0)
    sides = rois[:, 2:] * scale - rois[:, :2] * scale
    sides = sides if aligned else sides.clamp(min=1)
    height, width = shape
    pooled = [x.new_zeros(0, x.shape[1], height, width)]
    for n in range(rois.shape[0]):
        rows, down = roi_samples(starts[n, 1], sides[n, 1], height, samples, x.shape[2])
        cols, along = roi_samples(starts[n, 0], sides[n, 0], width, samples, x.shape[3])
        image = x.index_select(0, examples[n : n + 1])
        terms = image[:, :, rows][:, :, :, :, cols] * (down[:, :, None, None] * along)
        if largest and terms.numel() > 0:
            pooled.append(terms.amax((3, 5)))
        else:
            count = rows.shape[1] * cols.shape[1] // 4
            pooled.append(terms.sum((3, 5)) / max(count, 1))
    return torch.cat(pooled)


def deformed_patches(
    x,
    offsets,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    mask: torch.Tensor | None = None,
):
    """What a deformable kernel sees, as (batch, channels * taps, rows, columns)."""
    n, channels, height, width = x.shape
    rows, columns, taps = offsets.shape[2], offsets.shape[3], kernel[0] * kernel[1]
    dy, dx = offsets.reshape(-1, taps, 2, rows, columns).unbind(2)
    tap = torch.arange(taps, device=x.device)[:, None, None]
    ys = torch.arange(rows, device=x.device)[:, None] * stride[0] - padding[0]
    xs = torch.arange(columns, device=x.device) * stride[1] - padding[1]
    ys = dy + ys + tap // kernel[1] * dilation[0]
    xs = dx + xs + tap % kernel[1] * dilation[1]
    grid = torch.stack([(2 * xs + 1) / width, (2 * ys + 1) / height], -1) - 1
    x = x.reshape(dy.shape[0], -1, height, width)
    seen = F.grid_sample(x, grid.flatten(1, 2), align_corners=False)
    if mask is not None:
        seen = seen * mask.reshape(-1, 1, taps * rows, columns)
    return seen.reshape(n, channels * taps, rows, columns)
