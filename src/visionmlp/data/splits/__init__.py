"""Dividing a source into training, validation and test images, and remembering which was which."""
