"""What each release made, which every later release must open, resume and repeat."""
