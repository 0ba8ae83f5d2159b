"""`toroid-explain`: one page that shows a compilation."""
