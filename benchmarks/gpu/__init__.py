"""What `gpu.sh` runs."""
