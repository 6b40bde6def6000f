"""From the training images to augmented batches on the device."""
