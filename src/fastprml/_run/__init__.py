"""What runs the kernels: the choice of build, threads, and memory for results."""
