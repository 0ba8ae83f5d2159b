"""Compile LLVM text, link it into this process, and call it."""
