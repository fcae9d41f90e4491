# These see only the public header and the shared library, as a user does.
ubep_test(api_calls SOURCES test_calls.c pair.c LIBRARIES ubep_shared)
ubep_test(api_processes SOURCES test_processes.c pair.c LIBRARIES ubep_shared Threads::Threads)
