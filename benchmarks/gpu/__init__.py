"""``python -m benchmarks.gpu``: correctness, speed and memory on a GPU, in one command."""
