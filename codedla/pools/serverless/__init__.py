"""Pools of stateless functions, through Lithops."""
