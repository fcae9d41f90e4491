if(UBEP_HAVE_JANSSON)
  add_library(ub_report STATIC
    bench.c csv.c fault_table.c json.c progress.c table.c verify.c words.c)
  target_link_libraries(ub_report PUBLIC ub_experiments PRIVATE PkgConfig::JANSSON m)
endif()
