"""Near copies: pictures that were resized, compressed again, cropped a little, changed in brightness or mirrored."""
