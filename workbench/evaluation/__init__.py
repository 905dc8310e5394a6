"""What the outputs mean, and how far a variant's are from the reference's."""
