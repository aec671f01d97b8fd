"""Accelerators, software stacks, and the roofline that turns a kernel into seconds."""
