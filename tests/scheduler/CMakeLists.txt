ubep_test(scheduler SOURCES test_scheduler.c LIBRARIES ubep_library)
