"""What the outline of an image's tissue tells, before any brain is found in it."""

import functools

import numpy as np
from scipy import ndimage

from bidsqc.core import grids
from bidsqc.core.volume import Volume

GRID_MM = 4.0
TISSUE = 0.12  # of the way from the air's intensity to that of bright tissue
ADULT_RADIUS_MM = 75.0  # of the largest ball in a head
HEAD_RADII_MM = (48.0, 95.0)  # a smaller ball lies in a fetus's head, and a larger one in a body
WIDEST_HEAD_MM = 220.0  # from left to right; a slim abdomen can hold as small a ball, but is wider
MAX_STRIPPED_ML = 2300.0  # a whole head holds more
THICK = 1.8  # a stack's slices are this many times as far apart as its pixels
CROPPED_MM = 150.0  # no adult head fits in this
STRUCTURE = 0.15  # the SD of a body's coarse image over its mean; noise averages out below this
COVERED = 0.15  # of a side of the image, where a body runs through it


class Silhouette:
    """The largest piece of tissue in an image, without its holes, on a coarse grid."""

    def __init__(self, image: Volume) -> None:
        self._image = image
        shape, self._spacing = grids.coarse_grid(image.data.shape, image.spacing, GRID_MM)
        self._small = grids.resize(image.data, shape)
        air = np.quantile(self._small, 0.02)
        bright = np.quantile(self._small[self._small >= self._small.mean(dtype=np.float64)], 0.75)
        self._air = 0 if air > bright / 2 else air  # there is none
        closed = grids.erode(grids.dilate(self._small > self._air + TISSUE * (bright - self._air)))
        self._tissue = grids.filled_by_slice(grids.largest_piece(closed), 2)

    @functools.cached_property
    def largest_ball(self) -> tuple[np.ndarray, float]:
        """Its centre in grid millimetres, and its radius. In a head, it lies in the brain."""
        if self._tissue.all():
            return self._spacing * self._tissue.shape / 2, np.inf
        depth = ndimage.distance_transform_edt(self._tissue, self._spacing)
        centre = np.argwhere(depth >= 0.95 * depth.max()).mean(axis=0)
        return (centre + 0.5) * self._spacing, float(depth.max())

    def stripped_brain(self) -> np.ndarray | None:
        """The voxels that are not zero, if they are too few to be a head."""
        kept = self._image.data > 1e-3 * self._small.max()
        volume_ml = np.count_nonzero(kept) * self._image.spacing.prod() / 1000
        if not kept.any() or volume_ml > MAX_STRIPPED_ML or kept.mean() > 0.7:
            return None
        box = grids.bounding_box(kept)
        kept[box] = grids.filled(grids.largest_piece(kept[box]))
        return kept

    def looks_fetal(self) -> bool:
        """Whether it is a stack of slices, or a crop of one, through a body or through a tiny head."""
        spacing, small = self._image.spacing, self._small
        if ndimage.uniform_filter(small, 3).std() < STRUCTURE * small.mean():
            return False
        thick = spacing.max() > THICK * spacing.min()
        cropped = max(spacing * self._image.data.shape) < CROPPED_MM
        return bool(thick or cropped) if self._fills_the_view() else bool(thick and not self._head_sized())

    def is_head_in_air(self) -> bool:
        """Whether the tissue has the size of a child's or an adult's head, with air around it."""
        if self._fills_the_view() or not self._head_sized():
            return False
        across = int(np.abs(self._image.affine[0, :3] / self._image.spacing).argmax())
        centre = tuple(np.delete(self.largest_ball[0] // self._spacing, across).astype(int))
        return bool(self._tissue.sum(axis=across)[centre] * self._spacing[across] < WIDEST_HEAD_MM)

    def _head_sized(self) -> bool:
        return HEAD_RADII_MM[0] < self.largest_ball[1] < HEAD_RADII_MM[1]

    def _fills_the_view(self) -> bool:
        return sum(self._tissue.take(end, axis).mean() > COVERED for axis in range(3) for end in (0, -1)) >= 4
