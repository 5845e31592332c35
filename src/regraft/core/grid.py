"""The numbers that a quantised tensor can hold: real = scale * (level - zero point)."""

from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import Array, DType


@dataclass(frozen=True)
class Grid:
    """Levels are stored as `dtype`. There is one scale and one zero point, or one of each for every cell of `axis`."""

    dtype: DType
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1

    @property
    def ends(self) -> tuple[float, float]:
        """The lowest and the highest real number, of a grid with one scale."""
        limits, scale, zero = np.iinfo(self.dtype), self.scales[0], self.zero_points[0]
        return scale * (limits.min - zero), scale * (limits.max - zero)

    def parameters(self, rank: int) -> tuple[Array, Array]:
        """The scales and the zero points in float32, shaped to broadcast over a tensor of this rank."""
        shape = (-1, *[1] * (rank - 1 - self.axis)) if self.per_channel else ()
        return np.array(self.scales, np.float32).reshape(shape), np.array(self.zero_points, np.float32).reshape(shape)

    def real(self, levels: Array) -> Array:
        scale, zero = self.parameters(levels.ndim)
        return np.asarray((levels.astype(np.float32) - zero) * scale)

    def __str__(self) -> str:
        if self.per_channel:
            return f"{self.dtype} with {len(self.scales)} scales along axis {self.axis}"
        return f"{self.dtype} with scale {np.float32(self.scales[0])!s} and zero point {self.zero_points[0]}"
