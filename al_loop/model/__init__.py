"""The classifier protocol, and the encoders, clustering and training that implement UOREX."""
