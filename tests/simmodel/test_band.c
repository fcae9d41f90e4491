/* Bands from made-up errors. */
#include <math.h>
#include <stdlib.h>

#include "simmodel/band.h"
#include "tests/testing.h"

enum { EACH = 40, FITTED_TOKENS = 1024 };

static ub_call_shape dispatch_of(int tokens)
{
    return (ub_call_shape){"ubep", "bf16", false, false, 8, tokens, 7168, 8, 256};
}

/* One exact fitted call. One doubling from it lie calls that miss by 1% to 40%, and four doublings
 * from it others that miss by twice as much. */
static int gather(void **state)
{
    ub_evidence *evidence = *state = calloc(1, sizeof *evidence);
    if (!evidence)
        return 1;
    ub_comparisons *all = &evidence->basis;
    all->items[all->count++] = (ub_comparison){dispatch_of(FITTED_TOKENS), false, 0};
    for (int i = 1; i <= EACH; i++) {
        all->items[all->count++] =
            (ub_comparison){dispatch_of(FITTED_TOKENS * 2), true, 1 / (1 + 0.01 * i) - 1};
        all->items[all->count++] =
            (ub_comparison){dispatch_of(FITTED_TOKENS * 16), true, 1 / (1 + 0.02 * i) - 1};
    }
    ub_evidence_add(evidence, all, all);
    all->count = 1; /* as if the held-out ones were another system's */
    return 0;
}

static int release(void **state)
{
    free(*state);
    return 0;
}

static ub_band band_at(void **state, int tokens)
{
    ub_call_shape call = dispatch_of(tokens);
    return ub_band_of(*state, &call);
}

static void a_band_holds_most_misses_at_a_like_distance(void **state)
{
    ub_band near = band_at(state, FITTED_TOKENS / 2), far = band_at(state, FITTED_TOKENS / 16);
    assert_float_equal(near.distance, 1, 1e-6);
    assert_float_equal(near.width, 0.34, 1e-6);
    assert_float_equal(far.width, 0.68, 1e-6);
    assert_false(near.is_beyond || far.is_beyond);
}

static void it_grows_with_the_distance_beyond_the_last_measurement(void **state)
{
    ub_band band = band_at(state, FITTED_TOKENS / 256);
    assert_true(band.is_beyond);
    assert_float_equal(band.width, 2 * 0.68, 1e-6);
}

static void no_call_shapes_its_own_band(void **state)
{
    assert_float_equal(band_at(state, FITTED_TOKENS * 2).width, 0.68, 1e-6);
}

static void a_kind_of_call_that_was_never_fitted_has_none(void **state)
{
    ub_call_shape call = dispatch_of(FITTED_TOKENS);
    call.is_combine = true;
    assert_true(isnan(ub_band_of(*state, &call).width));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_band_holds_most_misses_at_a_like_distance),
        cmocka_unit_test(it_grows_with_the_distance_beyond_the_last_measurement),
        cmocka_unit_test(no_call_shapes_its_own_band),
        cmocka_unit_test(a_kind_of_call_that_was_never_fitted_has_none),
    };
    return cmocka_run_group_tests(tests, gather, release);
}
