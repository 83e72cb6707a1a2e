"""The Nipype graphs and their thin interfaces."""

import os
import tempfile

# Nipype asks a server for its newest version unless these are set before it is imported.
os.environ["NIPYPE_NO_ET"] = "1"
os.environ["NO_ET"] = "1"

# niworkflows imports Matplotlib, which would write to the home folder.
if "MPLCONFIGDIR" not in os.environ:
    _matplotlib_folder = tempfile.TemporaryDirectory(prefix="bidsqc-", ignore_cleanup_errors=True)
    os.environ["MPLCONFIGDIR"] = _matplotlib_folder.name
