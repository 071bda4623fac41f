"""Ranks of the shardsim simulator that are Python processes.

The `shardsim` program starts `shardsim.fork_server`, which forks a process for each rank. There,
`shardsim.backend` hands the collectives of `torch.distributed` to the simulator.
"""
