"""Pools of subprocesses, over sockets."""
