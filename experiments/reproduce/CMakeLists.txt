add_library(ub_reproduce STATIC
  count_lanes.c dispatch_times.c figure.c gains.c mechanisms.c reproduce.c study.c)
target_link_libraries(ub_reproduce PUBLIC ub_calibrate PRIVATE m)
