"""The scale of the motion score, and where its networks' weights lie. Importing this loads no torch."""

from bidsqc.core.findings import Grading
from bidsqc.core.pipeline import SHIPPED

WEIGHTS_FILE = "motion.safetensors"
RIPPLE_WEIGHTS = SHIPPED / "motion" / WEIGHTS_FILE
GRADING = Grading("motion", clean=0.05, mild=0.3, moderate=0.6, severe=1.2)
# Set by real scans: still ones stay under `mild`, and those that raters call medium well under `severe`.
SCORE_PER_SHARE = 5.2


def score_of(ripple_share: float) -> float:
    """The motion score of a brain with this mean ripple share."""
    return SCORE_PER_SHARE * ripple_share
