# These see only the public header and the shared library, as a user does.
ubep_test(api_calls SOURCES test_calls.c pair.c LIBRARIES ubep_shared)
ubep_test(api_processes SOURCES test_processes.c pair.c LIBRARIES ubep_shared Threads::Threads)

add_executable(two_ranks ../../examples/library/two_ranks.c)
target_link_libraries(two_ranks PRIVATE ubep_shared)
add_test(NAME api_example COMMAND two_ranks)

# The linker can wrap only the calls of objects, so this has the library's in place of the library.
ubep_test(api_setup_failures LIBRARIES ub_engine
  SOURCES test_setup_failures.c failing_libc.c pair.c $<TARGET_OBJECTS:ub_api>)
if(TARGET test_api_setup_failures)
  set(wrapped accept4 bind clock_gettime connect fchmod fcntl fstat ftruncate getsockopt listen
    madvise memfd_create mmap munmap open poll pthread_create read recv sched_getaffinity send socket
    stat)
  list(TRANSFORM wrapped PREPEND LINKER:--wrap= OUTPUT_VARIABLE options)
  target_link_options(test_api_setup_failures PRIVATE ${options})
  add_test(NAME api_unwrapped_calls COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
    -DLIBRARY=$<TARGET_FILE:ubep_shared> "-DWRAPPED=${wrapped}"
    -P ${CMAKE_CURRENT_SOURCE_DIR}/unwrapped_calls.cmake)
endif()
