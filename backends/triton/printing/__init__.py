"""From kernel and host IR to Python text."""
