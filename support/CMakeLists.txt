add_library(ub_support STATIC error.c memory.c notes.c pool.c)
