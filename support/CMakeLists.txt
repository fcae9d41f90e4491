add_library(ub_support STATIC error.c notes.c)
