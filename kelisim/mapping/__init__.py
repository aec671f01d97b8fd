"""The rank grid, layers per stage, and one rank's kernels, collectives and memory."""
