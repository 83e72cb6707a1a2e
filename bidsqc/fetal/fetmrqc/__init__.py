"""The 74 metrics that FetMRQC computes from an image and a mask, under its names and with its values."""
