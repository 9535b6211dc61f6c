"""Measuring on a Slurm cluster."""
