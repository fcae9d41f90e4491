if(TARGET ub_network)
  add_executable(network_bench network_bench.c)
  target_link_libraries(network_bench PRIVATE ub_network)
endif()
