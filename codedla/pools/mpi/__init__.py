"""Pools over MPI. Importing this package, or its launcher module, starts no MPI."""
