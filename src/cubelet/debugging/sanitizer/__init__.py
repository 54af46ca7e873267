"""Finds races, reads of unwritten memory, divergent syncs and deadlocks, as a kernel runs on the CPU.

`engines` notes which accesses are asynchronous while the kernel is traced. `probes` chooses what to watch, without the
arguments that are `exempt`. `probing` then puts calls of the `routines` beside those accesses and the syncs, except
where `intervals` shows that no race is possible. At each launch `shadows` makes the memory that they work on, and
`reports` turns what they found into an exception.
"""
