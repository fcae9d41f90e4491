foreach(name alltoall alltoall-libraries count_lanes gains)
  ubep_embed(${name} ${PROJECT_SOURCE_DIR}/measurements/${name}.csv)
endforeach()
configure_file(published.c.in published.c @ONLY)

ubep_folder(ub_calibrate USES ub_replay)
target_sources(ub_calibrate PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/published.c)
