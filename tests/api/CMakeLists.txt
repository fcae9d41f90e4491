# These see only the public header and the shared library, as a user does.
ubep_test(api_calls SOURCES test_calls.c pair.c LIBRARIES ubep_shared)
ubep_test(api_processes SOURCES test_processes.c pair.c LIBRARIES ubep_shared Threads::Threads)

add_executable(two_ranks ../../examples/library/two_ranks.c)
target_link_libraries(two_ranks PRIVATE ubep_shared)
add_test(NAME api_example COMMAND two_ranks)
