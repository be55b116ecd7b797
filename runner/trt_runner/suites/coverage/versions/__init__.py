"""What each release of standard TensorRT rejects or misreads, as data."""
