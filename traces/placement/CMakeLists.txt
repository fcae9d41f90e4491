target_sources(ub_traces PRIVATE
  arrange.c demand.c document.c eplb.c fit.c level.c map.c map_array.c map_match.c map_text.c
  map_write.c packing.c part.c)
if(UBEP_HAVE_YAML)
  target_sources(ub_traces PRIVATE yaml.c)
  target_link_libraries(ub_traces PRIVATE PkgConfig::YAML)
else()
  target_sources(ub_traces PRIVATE no_yaml.c)
endif()
