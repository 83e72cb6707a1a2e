"""The Nipype graphs and their thin interfaces."""

import os

# Nipype asks a server for its newest version unless these are set before it is imported.
os.environ["NIPYPE_NO_ET"] = "1"
os.environ["NO_ET"] = "1"
