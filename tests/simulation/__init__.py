"""The real scheduler on a pretend clock, network and disk. One seed picks every fault."""
