"""The parts of tools/gpu-check. They travel in its bundle, so `run` needs only Python 3.10."""
