"""How much of a device a launch needs. docs/memory.md explains each figure."""

GIB = 1 << 30
MIB = 1 << 20
