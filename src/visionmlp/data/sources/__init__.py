"""One reader for each kind of source. `source.READERS` is their table. No image is decoded here."""
