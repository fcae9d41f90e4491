ubep_embed(engines ${CMAKE_CURRENT_SOURCE_DIR}/engines.json)
foreach(name tpot tpot-engines prefill)
  ubep_embed(${name} ${PROJECT_SOURCE_DIR}/measurements/${name}.csv)
endforeach()
configure_file(embedded.c.in embedded.c @ONLY)

ubep_folder(ub_plan USES ub_calibrate)
target_sources(ub_plan PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded.c)
