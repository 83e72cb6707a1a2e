"""An adult scan with everything that was found in it."""

from dataclasses import dataclass

import numpy as np

from bidsqc.core.volume import Volume


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The raw image in RAS order, and masks on its grid."""

    image: Volume
    brain: np.ndarray
    labels: np.ndarray  # 1 CSF, 2 GM, 3 WM
    air: np.ndarray
    artifacts: np.ndarray
    face: np.ndarray  # what pictures must blank; never brain

    @property
    def brain_mask(self) -> Volume:
        return self.image.with_data(self.brain)

    @property
    def tissues(self) -> Volume:
        return self.image.with_data(self.labels)
