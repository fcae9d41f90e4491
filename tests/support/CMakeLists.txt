ubep_test(pool SOURCES test_pool.c LIBRARIES ub_support)
