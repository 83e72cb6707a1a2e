"""Opening a 3D scan with its given mask, for the pipelines that measure one volume."""

import dataclasses

from bidsqc.bids.masks import read_mask
from bidsqc.core.pipeline import Loaded
from bidsqc.core.resources import in_background
from bidsqc.core.scan import Scan
from bidsqc.core.volume import Volume
from bidsqc.io.nifti import check_measurable, read_image, voxel_sha256


def load_volume(scan: Scan, to_ras: bool = False) -> Loaded[Volume]:
    """The voxels as finite float32, in stored or in RAS order. The mask is always in the stored one."""
    stored = read_image(scan.path)
    check_measurable(stored.volume)
    if stored.slice_axis is not None:
        metadata = {"SliceEncodingDirection": "ijk"[stored.slice_axis], **scan.metadata}
        scan = dataclasses.replace(scan, metadata=metadata)
    mask = read_mask(scan.mask_path, stored.volume) if scan.mask_path else None
    image = stored.volume.to_ras() if to_ras else stored.volume
    checksum = in_background(lambda: voxel_sha256(image))
    return Loaded(scan, image, stored.volume.affine, checksum, mask, stored.findings)
