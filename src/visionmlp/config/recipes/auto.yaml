# Result: that of the recipe which it chooses.
# The default: finetune, robust or fast, by the images and the device.
# Source: our own. It has no settings, and docs/choosing.md has its rules.
format_version: 2
