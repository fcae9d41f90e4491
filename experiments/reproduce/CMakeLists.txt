add_library(ub_reproduce STATIC
  count_lanes.c decoding.c dispatch_times.c figure.c gains.c mechanisms.c reproduce.c study.c)
target_link_libraries(ub_reproduce PUBLIC ub_sizing PRIVATE m)
