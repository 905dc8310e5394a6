"""Small runs of the model that confirm or correct the layout which its graph suggests."""
