"""Race candidates, and keep the winners."""
