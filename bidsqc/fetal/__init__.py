"""The fetal profile: stack masks and the metrics of FetMRQC."""
