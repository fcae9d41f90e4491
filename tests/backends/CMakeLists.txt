set(suite conformance.c scenario.c)
ubep_test(conformance_host SOURCES ${suite} subject_host.c LIBRARIES ub_exercise)
ubep_test(conformance_wide SOURCES ${suite} subject_wide.c ../../backends/sim/fiber.c
  LIBRARIES ub_exercise)
if(TARGET ub_sim)
  ubep_test(conformance_sim SOURCES ${suite} subject_sim.c LIBRARIES ub_exercise ub_sim)
endif()

ubep_vector_variant(width64 64)
ubep_test(vector SOURCES test_vector.c LIBRARIES ub_vector_width64 ubep_library)
