add_library(ub_support STATIC child.c error.c memory.c notes.c pool.c)
