"""The changes that a plan can hold, one file each."""
