# Fails if LIBRARY calls a function of libc that is neither in WRAPPED nor known to be safe.
cmake_minimum_required(VERSION 3.22)
# These cannot fail with the library's arguments, or their failure leaves nothing to do.
set(safe close dlclose dlerror eventfd_write geteuid getpid nanosleep pthread_join pthread_sigmask
  sched_yield sem_init sem_post sem_trywait sem_wait sigfillset)
set(pure "^(_|mem(cmp|cpy|move|set)$|str(cmp|error|len)$|v?snprintf$)")

execute_process(COMMAND ${NM} -D --undefined-only ${LIBRARY} OUTPUT_VARIABLE listing
  COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " U [^@\n]+" calls "${listing}")
list(TRANSFORM calls REPLACE " U " "")
if(NOT "memfd_create" IN_LIST calls)
  message(FATAL_ERROR "cannot read the calls of ${LIBRARY}")
endif()
list(FILTER calls EXCLUDE REGEX "${pure}")
list(REMOVE_ITEM calls ${safe} ${WRAPPED})
if(calls)
  message(FATAL_ERROR "tests/api/failing_libc.c does not fail these: ${calls}")
endif()
