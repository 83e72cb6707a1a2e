"""Turns a bare brain into a head of random contrast: fluid, skull, scalp, face and amniotic fluid."""

import numpy as np
import torch
from torch.nn import functional

from training.fetal.corpus import CORTEX, OUTER_CSF, VENTRICLES, Anatomy


class Brain:
    """A source, and the heads that can be made of it."""

    def __init__(self, source: Anatomy) -> None:
        self.spacing = source.spacing
        self.image = torch.tensor(source.image)
        self.distance = torch.tensor(source.distance)
        self.tissues = torch.tensor(source.tissues).long()
        self.means = np.array([_mean(source.image[source.tissues == label]) for label in range(9)])
        self.means[0] = self.means[OUTER_CSF]  # unlabelled voxels lie at the rim, in the fluid
        self.radii = np.ptp(np.argwhere(source.distance < 0), axis=0) * self.spacing / 2

    def head(self, rng: np.random.Generator) -> torch.Tensor:
        """Three channels: the image, how much it covers what is behind it, and mm from the inner skull."""
        fluid = rng.uniform(0.8, 1.15)
        fine, coarse = self._field(rng.uniform(2, 5)), self._field(rng.uniform(12, 30))
        width = rng.choice([0, 1, 1]) * (rng.uniform(0, 3.5) + 1.2 * self._field(35)).clamp(0, 5)
        depth = self.distance - width
        image = torch.lerp(self._contrast(rng, fluid), fluid + 0.03 * fine, _step(self.distance + 0.9))
        if rng.random() < 0.05:  # a stack whose surroundings were masked away
            return torch.stack([image * _step(-depth), torch.ones_like(image), depth])

        face, eyes = self._face(rng)
        in_face = _step(-face)
        skull = (rng.uniform(0.5, 2.6) + 0.4 * coarse).clamp(min=0.3) + rng.uniform(0, 1.5) * in_face
        scalp = skull + rng.uniform(0.5, 4)
        flesh = (rng.uniform(0.15, 0.45) + rng.uniform(0.03, 0.16) * fine + 0.06 * coarse).abs()
        # Pockets of fluid beside the skull, as in the inner ear and the pharynx.
        flesh = flesh + in_face * rng.uniform(0, 0.6) * (2 * (fine + 0.4 * coarse) - 3.2).clamp(0, 1)
        outside = torch.minimum(depth - scalp, face + 2 * coarse)
        pool = _step(6 * (self._field(50) + rng.uniform(-1.4, 1.6))) * _step(14 - self.distance + 2 * coarse)
        around = torch.lerp(flesh, fluid * rng.uniform(0.8, 1.3) + 0.05 * coarse, pool * _step(outside))
        skin = rng.uniform(0.1, 0.45) if rng.random() < 0.6 else rng.uniform(0.45, 0.9)  # muscle, or fat
        around = torch.lerp(around, skin + 0.05 * fine, _step(scalp - depth) * (1 - in_face))
        bone = (rng.uniform(0.02, 0.3) + 0.04 * fine).abs()
        around = torch.lerp(around, torch.lerp(bone, fluid + 0 * fine, _step(-eyes)), _step(0.9 - eyes))
        around = torch.lerp(around, bone, _step(skull - depth))
        cover = torch.maximum(_step(-outside), pool) * _step(15.5 - self.distance)
        return torch.stack([torch.lerp(image, around, _step(depth)), cover, depth])

    def _contrast(self, rng: np.random.Generator, fluid: float) -> torch.Tensor:
        """The atlas is smooth and has wide ventricles, so its tissues get new levels and sharper edges."""
        tissue = rng.uniform(0.6, 1.2)
        if not self.means[CORTEX]:
            image = self.image ** rng.uniform(0.8, 1.6) * fluid
        else:
            levels = self.means * tissue * rng.uniform(0.88, 1.12, 9)
            levels[CORTEX] *= rng.uniform(0.7, 1.05)
            levels[OUTER_CSF] = fluid
            levels[VENTRICLES] = fluid if rng.random() < 0.7 else levels[1]
            levels[0] = self.means[0]
            table = torch.tensor(np.stack([levels, self.means]), dtype=torch.float32)
            new, old = table[:, self.tissues]
            image = self.image + rng.uniform(0.5, 1) * (new - old)
            image = torch.lerp(image, new, rng.uniform(0, 0.6))
        return image * (1 + rng.uniform(0, 0.08) * self._field(rng.uniform(4, 12)))

    def _face(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Signed distances to a mass under the brain and to two eyes, in an RAS volume."""
        x, y, z = (
            (torch.arange(size) - size / 2) * float(step)
            for size, step in zip(self.image.shape, self.spacing, strict=True)
        )
        x, y = x[:, None, None], y[:, None]
        across, along, up = self.radii.tolist()
        face = torch.sqrt((1.25 * x) ** 2 + (y - 0.2 * along) ** 2 + (z + up) ** 2) - 0.95 * along
        eye_y, eye_z = rng.uniform(0.65, 0.9) * along, -rng.uniform(0.4, 0.7) * up
        eyes = torch.sqrt((x.abs() - 0.48 * across) ** 2 + (y - eye_y) ** 2 + (z - eye_z) ** 2)
        return face, eyes - rng.uniform(0.12, 0.17) * along

    def _field(self, scale_mm: float) -> torch.Tensor:
        knots = np.ceil(np.array(self.image.shape) * self.spacing / scale_mm).astype(int) + 1
        field = 1.5 * torch.randn(*knots.tolist())
        for size in self.image.shape:  # one axis at a time, which is far quicker than trilinear
            identity = torch.eye(len(field))[None]
            field = torch.tensordot(
                field, functional.interpolate(identity, size, mode="linear")[0], ([0], [0])
            )
        return field


def _step(distance_mm: torch.Tensor) -> torch.Tensor:
    return (distance_mm + 0.5).clamp(0, 1)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else 0.0
