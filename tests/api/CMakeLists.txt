# These see only the public header and the shared library, as a user does.
ubep_test(api_calls SOURCES test_calls.c pair.c LIBRARIES ubep_shared)
ubep_test(api_processes SOURCES test_processes.c pair.c LIBRARIES ubep_shared Threads::Threads)
ubep_test(api_rebalance SOURCES test_rebalance.c pair.c LIBRARIES ubep_shared)
ubep_test(api_regroup SOURCES test_regroup.c pair.c LIBRARIES ubep_shared Threads::Threads)
ubep_test(api_routes SOURCES test_routes.c pair.c LIBRARIES ubep_shared Threads::Threads)
ubep_test(api_windows SOURCES test_windows.c pair.c LIBRARIES ubep_shared)
if(TARGET test_api_windows)
  target_compile_definitions(test_api_windows PRIVATE HAVE_CUDA=${UBEP_HAVE_CUDA})
endif()

add_executable(two_ranks ../../examples/library/two_ranks.c)
target_link_libraries(two_ranks PRIVATE ubep_shared)
add_test(NAME api_example COMMAND two_ranks)

# The linker can wrap only the calls of objects, so these have the library's in place of the library.
set(wrapped accept4 bind clock_gettime connect dlopen dlsym eventfd fchmod fcntl fstat ftruncate
  getrandom getsockopt listen madvise memfd_create mmap munmap open poll pthread_create read recv
  recvmsg sched_getaffinity send sendmsg setsockopt socket stat)
list(TRANSFORM wrapped PREPEND LINKER:--wrap= OUTPUT_VARIABLE options)
set(failing failing_libc.c holdings.c $<TARGET_OBJECTS:ub_api>)
ubep_test(api_setup_failures LIBRARIES ub_engine ${CMAKE_DL_LIBS}
  SOURCES test_setup_failures.c pair.c ${failing})
if(TARGET test_api_setup_failures)
  target_link_options(test_api_setup_failures PRIVATE ${options})
  add_test(NAME api_unwrapped_calls COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
    -DLIBRARY=$<TARGET_FILE:ubep_shared> "-DWRAPPED=${wrapped}"
    -P ${CMAKE_CURRENT_SOURCE_DIR}/unwrapped_calls.cmake)
endif()
if(TARGET cuda_cases)
  ubep_test(api_cuda_failures SOURCES test_cuda_failures.c ${failing} LIBRARIES cuda_cases ub_engine)
  target_link_options(test_api_cuda_failures PRIVATE ${options})
  # With a sanitizer the linker takes the double's calls for wrapped too, and refuses hidden wrappers.
  set_target_properties(test_api_cuda_failures PROPERTIES C_VISIBILITY_PRESET default)
endif()

# A file that cannot be loaded hides the machine's own driver, if it has one.
ubep_test(api_no_driver SOURCES test_no_driver.c pair.c LIBRARIES ubep_shared)
if(TARGET test_api_no_driver)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/no_driver/libcuda.so.1 "")
  target_compile_definitions(test_api_no_driver PRIVATE HAVE_CUDA=${UBEP_HAVE_CUDA})
  set_tests_properties(api_no_driver PROPERTIES ENVIRONMENT_MODIFICATION
    LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/no_driver)
endif()
