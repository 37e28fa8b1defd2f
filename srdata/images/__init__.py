"""Finding source images and decoding them without misreading any."""
