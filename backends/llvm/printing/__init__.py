"""From kernel and host IR to LLVM text."""
