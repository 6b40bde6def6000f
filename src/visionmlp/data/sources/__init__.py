"""One reader for each kind of source. `readers.READERS` is their table. No image is decoded here."""
