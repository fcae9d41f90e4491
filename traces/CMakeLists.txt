if(NOT UBEP_HAVE_JANSSON)
  return()
endif()

add_library(ub_traces STATIC
  balanced.c dealing.c input.c layers.c model.c npy.c
  routing.c shape.c survey.c trace.c workload.c)
target_sources(ub_traces PRIVATE control.c drawing.c imbalance.c matching.c recorded.c sampling.c)
target_sources(ub_traces PRIVATE chance.c generate.c stats.c stats_ranks.c)
target_link_libraries(ub_traces PUBLIC ub_support PRIVATE ub_engine PkgConfig::JANSSON m)
target_sources(ub_traces PRIVATE placing.c)
add_subdirectory(placement)
if(UBEP_HAVE_GSL)
  target_sources(ub_traces PRIVATE random_gsl.c)
  target_link_libraries(ub_traces PRIVATE PkgConfig::GSL)
else()
  target_sources(ub_traces PRIVATE random_absent.c)
endif()

target_sources(ub_traces PRIVATE
  append.c archive.c array.c array_trace.c axes.c axes_kind.c axes_layers.c folder.c
  folder_ranks.c input_open.c labels.c listing.c npy_header.c npz.c npz_members.c own_format.c
  parts.c safetensors.c stream.c stream_utf16.c survey_counts.c survey_passes.c)
if(UBEP_HAVE_LIBZIP)
  target_sources(ub_traces PRIVATE archive_read.c archive_write.c)
  target_link_libraries(ub_traces PRIVATE PkgConfig::LIBZIP)
else()
  target_sources(ub_traces PRIVATE archive_absent.c)
endif()
if(UBEP_HAVE_ZLIB)
  target_sources(ub_traces PRIVATE stream_gzip.c)
  target_link_libraries(ub_traces PRIVATE PkgConfig::ZLIB)
else()
  target_sources(ub_traces PRIVATE stream_no_gzip.c)
endif()

target_sources(ub_traces PRIVATE model_body.c model_keys.c model_sizes.c model_table.c)

add_subdirectory(text)
if(UBEP_HAVE_YAJL)
  target_link_libraries(ub_traces PRIVATE PkgConfig::YAJL)
endif()
if(UBEP_HAVE_CSV)
  target_include_directories(ub_traces SYSTEM PRIVATE ${UBEP_CSV_INCLUDE_DIR})
  target_link_libraries(ub_traces PRIVATE ${UBEP_CSV_LIBRARY})
endif()
