"""Python source to IR, by partial evaluation.

The evaluator runs a kernel's syntax tree. Whatever is known while compiling stays an ordinary Python object. A
run-time value is a `Number`, a `View` of a tensor or a `Union` of alternatives, and using one emits IR.

- Syntax: `statements`, `expressions` and `patterns`, on the trees that `source` finds.
- Control flow: `flow` and `loops` evaluate each path, `journal` undoes it, and `joins` merges what the paths leave.
- Values: `numbers`, `arithmetic`, `tensors`, `overlaps`, `text`, `objects`, `subscripts`, `operators` and `iteration`.
- Functions: `calls` inlines them and `host` runs them. `builtins`, `maths` and `prelude` stand for Python's own.
- cubelet's own names: `intrinsics`, `planes`, `atomics`, `memory`, `control`, `vectors` and `hardware`.
- `reads` records what a launch must check, and `entry` is the way in.
"""
