"""Rigid registration of a run's volumes, and the head motion that it reveals.

A pose is a 4 x 4 affine from the reference's millimetres to a volume's. Millimetres run along the array's
axes, which are in RAS order, from the centre of the field of view.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsqc.anat.formulas import MAD_PER_SD
from bidsqc.core import grids
from bidsqc.series.resampling import resample

HEAD_RADIUS_MM = 50.0  # turns rotations into displacements (Power et al. 2012)
BLUR_MM = 2.5
SAMPLE_MM = 5.5
RIM_MM = 6.0  # around the brain, so that its edge counts
MAX_STEPS = 30
SETTLED_MM = 0.08  # what is left after such a step is a small part of it
MAX_ROTATION = np.radians(40)  # more than a head coil allows
OUTLIER_SDS = 6.0
PARAMETERS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
MM_PER_UNIT = np.repeat([1, HEAD_RADIUS_MM], 3)  # of each of those


class Frame:
    """The points at which volumes are compared: a coarse grid over the brain and its rim."""

    def __init__(self, brain: np.ndarray, spacing: np.ndarray, eddy_axis: int | None = None) -> None:
        """With `eddy_axis`, a volume may also be sheared and stretched along it, as eddy currents do."""
        self.shape, self.spacing, self.eddy_axis = np.array(brain.shape), spacing, eddy_axis
        self.blur = np.maximum(BLUR_MM / spacing, 0.7)
        # Blur carries the field of view's edge inwards. A thin slab has no slices to spare.
        self.margin = np.minimum(2 * self.blur, (self.shape - 1) / 4)
        box = grids.bounding_box(brain, np.ceil(RIM_MM / spacing).astype(int))
        strides = np.where(self.shape > 16, grids.steps(spacing, SAMPLE_MM), 1)
        self.lines = [np.arange(part.start, part.stop, step) for part, step in zip(box, strides, strict=True)]
        near = ndimage.distance_transform_edt(~brain, sampling=spacing)[np.ix_(*self.lines)] <= RIM_MM
        self.chosen = np.flatnonzero(near)
        indices = np.stack([each[near] for each in np.meshgrid(*self.lines, indexing="ij")])
        self.indices = indices.astype(np.float32)
        self.to_mm = index_to_mm(brain.shape, spacing)
        self.points = (self.to_mm[:3, :3] @ indices + self.to_mm[:3, 3:]).astype(np.float32)

    def sample(self, volume: np.ndarray, pose: np.ndarray, more_blur: np.ndarray | float = 0.0) -> np.ndarray:
        """The blurred volume at the points, once they are moved by the pose."""
        return resample(volume, self.in_voxels(pose), self.lines, self.blur + more_blur).ravel()[self.chosen]

    def in_voxels(self, pose: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.to_mm, pose @ self.to_mm)

    def in_view(self, pose: np.ndarray) -> np.ndarray:
        """1 for the points that the pose leaves well inside the field of view, fading to 0 near its edge."""
        matrix = self.in_voxels(pose).astype(np.float32)
        half = ((self.shape - 1) / 2).astype(np.float32)[:, None]
        depth = half - np.abs(matrix[:3, :3] @ self.indices + matrix[:3, 3:] - half)
        return np.clip((depth - self.margin.astype(np.float32)[:, None]).min(axis=0) + 0.5, 0, 1)


class Target:
    """An image to register volumes to."""

    def __init__(self, frame: Frame, image: np.ndarray, seen: np.ndarray | None = None) -> None:
        """`seen` weighs the frame's points, where the image does not hold all of them."""
        self.frame = frame
        self.values = frame.sample(image, np.eye(4))
        self.seen = frame.in_view(np.eye(4)) if seen is None else seen
        nudges = [from_matvec(np.eye(3), 0.1 * axis) for axis in np.eye(3)]
        slopes = (
            np.stack([frame.sample(image, up) - frame.sample(image, np.linalg.inv(up)) for up in nudges])
            / 0.2
        )
        columns = [slopes, np.cross(frame.points, slopes, axis=0) / HEAD_RADIUS_MM]
        if frame.eddy_axis is not None:
            columns.append(slopes[frame.eddy_axis] * frame.points / HEAD_RADIUS_MM)
        self.freedom = sum(map(len, columns))
        # Further rows take up a change of sharpness along each axis, and of brightness.
        softer = [frame.sample(image, np.eye(4), 0.2 * axis) - self.values for axis in np.eye(3)]
        self.design = np.vstack(
            [*columns, *softer, self.values, np.full_like(self.values, self.values.mean())]
        )

    def follow(self, volumes: Iterable[np.ndarray]) -> np.ndarray:
        """The poses of successive volumes. Each search starts where the last one ended."""
        poses = [np.eye(4)]
        for volume in volumes:
            poses.append(self.register(volume, poses[-1]))
        return np.array(poses[1:])

    def register(self, volume: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The pose that lays the volume on this image, by Gauss-Newton steps that discount outliers.

        A volume that cannot be registered, such as a blank one, keeps the starting pose.
        """
        pose = start
        for _ in range(MAX_STEPS):
            step = self._step(self.frame.sample(volume, pose), self.seen * self.frame.in_view(pose))
            if step is None:
                return start
            pose = pose @ np.linalg.inv(self._pose_of(step))
            if np.diag(pose).min() < np.cos(MAX_ROTATION) or np.diag(pose).max() > 1.25:
                return start
            if np.abs(step).max() < SETTLED_MM:
                break
        return pose

    def _step(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray | None:
        """How far, in mm, the target must move to look like these values."""
        used = seen > 0
        if used.sum() < 10 * len(self.design) or (level := values @ seen) <= 0:
            return None
        change = values * (self.values @ seen / level) - self.values
        residuals = change
        for _ in range(2):
            typical = np.median(np.abs(residuals[used][::3])) / MAD_PER_SD + 1e-4 * self.design[-1, 0]
            weights = seen / (1 + np.square(residuals / (OUTLIER_SDS * typical))) ** 2
            weighted = self.design * weights
            step = np.linalg.lstsq((weighted @ self.design.T).astype(float), weighted @ change)[0]
            residuals = change - step.astype(np.float32) @ self.design
        gain = 1 + step[-2]
        return step[: self.freedom] / max(gain, 0.5) if gain > 0.05 else None

    def _pose_of(self, step: np.ndarray) -> np.ndarray:
        linear = Rotation.from_rotvec(step[3:6] / HEAD_RADIUS_MM).as_matrix()
        if self.frame.eddy_axis is not None:
            linear[self.frame.eddy_axis] += step[6:] / HEAD_RADIUS_MM
        return from_matvec(linear, step[:3])


def typical_volume(volumes: Sequence[np.ndarray]) -> tuple[int, np.ndarray]:
    """Which of a few volumes is nearest their median, and so undamaged, and that median."""
    median = np.median(volumes, axis=0)
    return int(np.argmin([np.square(each - median, dtype=float).sum() for each in volumes])), median


def index_to_mm(shape: Sequence[int], spacing: np.ndarray) -> np.ndarray:
    """The affine from voxel indices to millimetres from the centre of the field of view."""
    return from_matvec(np.diag(spacing), -spacing * (np.array(shape) - 1) / 2)


def rigid(poses: np.ndarray, eddy_axis: int) -> np.ndarray:
    """The poses without their shear and stretch along one axis. The other two rows fix the rotation."""
    result = poses.copy()
    result[:, eddy_axis, :3] = np.cross(poses[:, (eddy_axis + 1) % 3, :3], poses[:, (eddy_axis + 2) % 3, :3])
    left, _, right = np.linalg.svd(result[:, :3, :3])
    result[:, :3, :3] = left @ right
    return result


def parameters(poses: np.ndarray, origin: int) -> np.ndarray:
    """How the head lies in each volume against volume `origin`: `PARAMETERS`, in mm and radians."""
    moves = poses @ np.linalg.inv(poses[origin])
    return np.hstack([moves[:, :3, 3], Rotation.from_matrix(moves[:, :3, :3]).as_euler("xyz")])


def framewise_displacement(motion: np.ndarray) -> np.ndarray:
    """For each step between volumes, the summed change of the six parameters, in mm."""
    return np.abs(np.diff(motion, axis=0)) @ MM_PER_UNIT
