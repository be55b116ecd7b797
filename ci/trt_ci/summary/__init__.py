"""What a report tells its reader, decided once. ``trt_ci.render`` only lays it out."""
