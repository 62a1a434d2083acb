"""The parts that have to run inside PyTorch. They record and apply, and the program decides."""
