"""What every backend needs when a program is called: arrays, argument checks and extern calls."""
