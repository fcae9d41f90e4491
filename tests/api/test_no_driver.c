/* The library loads without a driver, and says what is missing when it is asked for CUDA. */
#include "tests/api/pair.h"

static void cuda_is_refused_and_sizes_and_the_host_still_work(void **state)
{
    (void)state;
    const ubep_status status = HAVE_CUDA ? UBEP_FAILED : UBEP_INVALID;
    const char *words = HAVE_CUDA ? "there is no NVIDIA driver" : "has no CUDA back end";
    ubep_config config = tiny;
    ubep_sizes sizes = UBEP_INIT(ubep_sizes);
    ubep_group *groups[2];
    config.backend = UBEP_BACKEND_CUDA;
    assert_refused(ubep_create(&config, groups, &last_error), status, words);
    assert_null(groups[0]);
    assert_refused(ubep_create_loopback(&config, groups, &last_error), status, words);
    assert_ok(ubep_get_sizes(&config, &sizes, &last_error));
    assert_true(sizes.window_bytes > 0);

    member pair[2];
    pair_open(pair, tiny);
    pair_dispatch(pair);
    pair_combine(pair);
    assert_int_equal(pair[1].y[1][0], bf16(3));
    pair_close(pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuda_is_refused_and_sizes_and_the_host_still_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
