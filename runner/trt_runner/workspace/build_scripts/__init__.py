"""Reads the ``trtexec`` lines of a shell script, Makefile or Dockerfile, and runs none of it."""
