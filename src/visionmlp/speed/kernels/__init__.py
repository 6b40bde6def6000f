"""The compiled core: the blocks' branches and their gradients on a CPU, in C.

`building` compiles the files in `c/`, `library` loads the result, `branches` describes a module to it, and `function`
runs such a description under autograd.
"""
