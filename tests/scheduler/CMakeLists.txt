ubep_test(scheduler SOURCES test_scheduler.c LIBRARIES ub_engine)
