/* What tests/gpu/serving.c cannot show on a real card: that the host does not wait, which imports
 * are held, and a rank that dies at a chosen moment. */
#include <pthread.h>
#include <unistd.h>

#include "tests/cuda/setup/gpu_rank.h"

static gpu_rank pair[2];
static int sharing;
static void *pinned;

static void *pin(size_t bytes)
{
    rank_enter(pair);
    assert_cuda(cuMemHostAlloc(&pinned, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
    rank_leave();
    return memset(pinned, 0, bytes);
}

static void unpin(void)
{
    rank_enter(pair);
    assert_cuda(cuMemFreeHost(pinned));
    rank_leave();
}

static ubep_totals peek(const gpu_rank *self)
{
    ubep_totals totals = UBEP_INIT(ubep_totals);
    ubep_counters counters = {.size = sizeof counters, .totals = &totals};
    ubep_error error;
    if (ubep_peek_counters(self->group, &counters, &error) != UBEP_OK)
        fail_msg("%s", error.message);
    return totals;
}

/* ---- placements ---- */

static void queue_layers(const gpu_rank *self, const int32_t *placement)
{
    assert_ok(ubep_place_layer(self->group, 1, placement, &last_error));
    for (int layer = 0; layer < 2; layer++) {
        self->data->tokens.layer = layer;
        rank_queue_round(self);
    }
}

/* Rank 0 replays a graph, and rank 1 makes the same calls one by one. */
static void place_without_waiting(int process)
{
    (void)process;
    static const int32_t placements[2][EXPERTS] = {{3, 2, 1, 0}, {1, 0, 3, 2}};
    static const uint32_t rows_of_rank_0[2][2] = {{4, 2}, {0, 2}};
    ranks_open(pair, false);
    pair[0].config.layers = pair[1].config.layers = 2;
    ranks_connect(pair);
    int32_t *placement = pin(sizeof *placements);
    long waits = double_count().waits;
    rank_begin_capture(pair, CU_STREAM_CAPTURE_MODE_GLOBAL);
    queue_layers(pair, placement);
    CUgraphExec graph = rank_end_capture(pair);

    long allocations = double_count().allocations;
    for (int i = 0; i < 2; i++) {
        rank_replay(pair, graph);
        queue_layers(pair + 1, placement);
        memcpy(placement, placements[i], sizeof *placements); /* it is read only when they run */
        double_let_time_pass();
        assert_memory_equal(pair->data->slot_rows, rows_of_rank_0[i], sizeof *rows_of_rank_0);
        for (gpu_rank *each = pair; each < pair + 2; each++) {
            assert_ok(ubep_poll(each->group, &last_error));
            rank_check_sums(each);
        }
    }
    assert_int_equal(double_count().waits, waits);
    assert_int_equal(double_count().allocations, allocations);

    assert_refused(ubep_place_layer(pair->group, 0, *placements, &last_error), UBEP_INVALID,
                   "the placement is not memory that the GPU can reach");
    placement[0] = EXPERTS;
    pair->data->ids[0][0] = 99;
    rank_replay(pair, graph);
    queue_layers(pair + 1, placement);
    double_let_time_pass();
    assert_refused(ubep_poll(pair->group, &last_error), UBEP_INVALID, "layer 1 keeps its");
    assert_refused(ubep_poll(pair->group, &last_error), UBEP_BAD_ID, "picks expert 99");
    assert_ok(ubep_poll(pair->group, &last_error));
    assert_cuda(cuGraphExecDestroy(graph));
    unpin();
    ranks_close(pair);
}

static void placing_a_layer_never_waits_and_its_refusal_is_not_lost(void **state)
{
    (void)state;
    run_case("", 1, place_without_waiting);
}

/* ---- counters ---- */

static void *peek_at_rank_0(void *unused)
{
    assert_int_equal(peek(pair).dispatches, 1);
    return unused;
}

static void peek_at_a_stuck_rank(int process)
{
    (void)process;
    ranks_open(pair, false);
    pair->config.stream = NULL; /* the legacy one, for which all blocking streams wait */
    ranks_connect(pair);
    ranks_play_round(pair);
    ubep_reset_counters(pair->group);
    double_counts before = double_count();
    rank_queue_round(pair);
    while (peek(pair).wait_ns == 0)
        assert_ok(ubep_poll(pair->group, &last_error));
    assert_ok(ubep_poll(pair->group, &last_error));
    assert_int_equal(peek(pair).combines, 0);
    assert_int_equal(double_count().pageable_copies, before.pageable_copies);
    assert_int_equal(double_count().allocations, before.allocations);
    rank_play_round(pair + 1);
    assert_ok(ubep_wait(pair->group, &last_error));
    rank_check_sums(pair);
    assert_int_equal(peek(pair).combines, 1);

    assert_ok(ubep_set_stream(pair->group, pair->stream, &last_error));
    for (int mode = 0; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++) {
        pthread_t thread;
        rank_begin_capture(pair, mode);
        rank_queue_round(pair);
        peek_at_rank_0(NULL);
        assert_int_equal(pthread_create(&thread, NULL, peek_at_rank_0, NULL), 0);
        pthread_join(thread, NULL);
        assert_cuda(cuGraphExecDestroy(rank_end_capture(pair)));
    }
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    assert_cuda(cuThreadExchangeStreamCaptureMode(&mode));
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    ranks_close(pair);
}

static void a_peek_passes_a_stuck_kernel_and_any_capture(void **state)
{
    (void)state;
    run_case("guard=0", 1, peek_at_a_stuck_rank);
}

/* ---- failures in the queue ---- */

static void assert_spoilt(const member *data)
{
    assert_int_equal(data->slot_rows[0] + data->slot_rows[1], 0);
    for (int row = 0; row < (int)data->arrivals.capacity && row < 2 * TOKENS; row++)
        assert_int_equal(data->origins[row].rank, -1);
}

static void overflow_while_streaming(int process)
{
    (void)process;
    ranks_open(pair, false);
    pair[0].config.window_tokens = pair[1].config.window_tokens = 1;
    ranks_connect(pair);
    ranks_play_round(pair);
    pair[1].data->arrivals.capacity = 5;
    rank_queue_round(pair);
    rank_queue_round(pair + 1);
    assert_refused(ubep_wait(pair[1].group, &last_error), UBEP_OVERFLOW, "needs 6 rows");
    assert_refused(ubep_wait(pair[0].group, &last_error), UBEP_TIMEOUT, "waiting for rank 1");
    for (gpu_rank *each = pair; each < pair + 2; each++) {
        assert_spoilt(each->data);
        rank_check_sums_are_spoilt(each);
    }
    ranks_close(pair);
}

enum { MANY = 24 };

typedef struct {
    uint16_t x[MANY][HIDDEN], rows[MANY][HIDDEN], y[MANY][HIDDEN];
    int32_t ids[MANY][TOPK];
} long_batch;

static bool dies_in_combine;

/* Each rank sends all its tokens to the other. Work runs only while a thread waits, so rank 1 moves
 * its kernel on a little with each peek, and dies once its first output is there. */
static void die_in_mid_stream(int process)
{
    rank_open(pair, process, process);
    pair->config.max_tokens = MANY;
    pair->config.window_tokens = 1;
    pair->config.timeout_ms = process == 0 ? 3000 : 0;
    member *data = pair->data;
    long_batch *batch = pin(sizeof *batch);
    for (int token = 0; token < MANY; token++) {
        batch->x[token][0] = bf16(1);
        batch->ids[token][0] = process == 0 ? EXPERTS - 1 : 0;
        batch->ids[token][1] = -1;
    }
    data->tokens = (ubep_tokens){
        .size = sizeof data->tokens, .rows = batch->x, .ids = *batch->ids, .tokens = MANY};
    data->arrivals.capacity = MANY;
    data->results.rows = data->arrivals.rows = batch->rows;
    data->sums.rows = batch->y;
    assert_ok(rank_create(pair));
    meet();
    assert_ok(rank_connect(pair));
    meet();
    rank_queue_round(pair);
    if (process == 1) {
        while ((dies_in_combine ? batch->y : batch->rows)[0][0] == 0)
            peek(pair);
        _exit(0);
    }
    assert_refused(ubep_wait(pair->group, &last_error), UBEP_TIMEOUT,
                   "waiting for rank 1 in a call that uses the queue");
    assert_int_equal(batch->rows[0][0], bf16(1));
    if (!dies_in_combine)
        assert_spoilt(data);
    for (int i = 0; i < MANY * HIDDEN; i++)
        assert_int_equal(batch->y[i / HIDDEN][i % HIDDEN], 0x7fff);
    unpin();
    rank_close(pair);
}

static void a_failure_in_the_queue_leaves_no_valid_output(void **state)
{
    (void)state;
    run_case("idle=5000", 1, overflow_while_streaming);
    for (int i = 0; i < 2; i++) {
        dies_in_combine = i;
        run_case("guard=0", 2, die_in_mid_stream);
    }
}

/* ---- connecting again ---- */

static void regroup(const gpu_rank *self, const char *excluded)
{
    assert_ok(ubep_regroup(self->group, (const uint8_t *)excluded, &last_error));
}

static void replay_round(CUgraphExec graph)
{
    rank_replay(pair, graph);
    assert_ok(ubep_wait(pair->group, &last_error));
    rank_check_sums(pair);
}

static void *join_and_play(void *rank)
{
    regroup(rank, "\0\0\1");
    rank_play_round(rank);
    return NULL;
}

/* Rank 0 starts alone, and replays one graph throughout. Rank 1 is first another process, then a
 * rank of this one, and then another process again. Rank 2 never comes. */
static void stay(void)
{
    ubep_handle handles[3] = {board->handles[0]};
    long alone = double_count().objects;
    assert_ok(ubep_connect(pair->group, handles, &last_error));
    rank_begin_capture(pair, CU_STREAM_CAPTURE_MODE_GLOBAL);
    rank_queue_round(pair);
    CUgraphExec graph = rank_end_capture(pair);
    alone++;
    replay_round(graph);
    assert_refused(ubep_regroup(pair->group, (const uint8_t *)"\0\0\1", &last_error), UBEP_INVALID,
                   "rank 1 cannot be let in");

    for (int incarnation = 0; incarnation < 3; incarnation++) {
        meet();
        assert_ok(rank_connect(pair));
        assert_int_equal(double_count().objects, alone + 1);
        meet();
        regroup(pair, "\0\0\1");
        replay_round(graph);
        assert_refused(ubep_connect(pair->group, handles, &last_error), UBEP_INVALID,
                       "still a member");
        meet();
        regroup(pair, "\0\1\1");
        replay_round(graph);
        if (incarnation != 1)
            continue;
        pthread_t thread;
        rank_open_elastic(pair + 1, 1, sharing);
        assert_ok(rank_create(pair + 1));
        assert_ok(rank_connect(pair));
        assert_ok(rank_connect(pair + 1));
        assert_int_equal(pthread_create(&thread, NULL, join_and_play, pair + 1), 0);
        regroup(pair, "\0\0\1");
        replay_round(graph);
        pthread_join(thread, NULL);
        regroup(pair, "\0\1\1");
        assert_ok(ubep_connect(pair->group, handles, &last_error));
        rank_close(pair + 1);
        replay_round(graph);
        meet();
    }
    assert_ok(ubep_connect(pair->group, handles, &last_error));
    assert_int_equal(double_count().objects, alone);
    replay_round(graph);
    uint8_t silent[3];
    if (sharing == UBEP_SHARING_FD) { /* once is enough, as it lasts a whole timeout */
        assert_ok(ubep_roll_call(pair->group, silent, &last_error));
        assert_memory_equal(silent, "\0\1\1", 3);
    }
    assert_cuda(cuGraphExecDestroy(graph));
}

/* The double aborts if a window is freed while legacy IPC still has it open. */
static void come_and_go(void)
{
    ubep_group *earlier = NULL;
    for (int incarnation = 0; incarnation < 3; incarnation++) {
        if (incarnation == 2)
            meet();
        assert_ok(rank_create(pair));
        meet();
        assert_ok(rank_connect(pair));
        meet();
        ubep_destroy(earlier);
        join_and_play(pair);
        ubep_disconnect(earlier = pair->group);
        meet();
    }
}

static void replace_rank_1(int process)
{
    rank_open_elastic(pair, process, sharing);
    pair->config.timeout_ms = 10000;
    if (process == 0)
        assert_ok(rank_create(pair));
    meet();
    (process == 0 ? stay : come_and_go)();
    meet();
    rank_close(pair);
}

/* The windows of ranks 1 and 2 are to be replaced, and the second new one is gone already. */
static void fail_half_way(int process)
{
    rank_open_elastic(pair, process, sharing);
    assert_ok(rank_create(pair));
    meet();
    ubep_handle old[3] = {board->handles[0], board->handles[1], board->handles[2]};
    assert_ok(rank_connect(pair));
    meet();
    ubep_group *earlier = process == 0 ? NULL : pair->group;
    if (process == 0)
        regroup(pair, "\0\1\1");
    else
        assert_ok(rank_create(pair));
    if (process == 1)
        ubep_disconnect(earlier);
    if (process == 2)
        rank_destroy(pair);
    meet();
    if (process == 0) {
        assert_refused(rank_connect(pair), UBEP_FAILED, "the window of rank 2");
        assert_refused(ubep_regroup(pair->group, (const uint8_t *)"\0\0\0", &last_error),
                       UBEP_INVALID, "rank 2 cannot be let in");
    }
    ubep_handle handles[3] = {old[0], board->handles[1]};
    if (process == 1)
        assert_ok(ubep_connect(pair->group, handles, &last_error));
    if (process < 2)
        join_and_play(pair);
    meet();

    /* Rank 2's first group is let in after all. */
    handles[2] = old[2];
    if (process == 2) {
        pair->group = earlier;
        assert_refused(ubep_regroup(pair->group, (const uint8_t *)"\1\1\0", &last_error),
                       UBEP_MISMATCH, "has been excluded by rank 0");
    }
    assert_ok(ubep_connect(pair->group, handles, &last_error));
    meet();
    regroup(pair, "\0\0\0");
    rank_play_round(pair);
    ubep_disconnect(pair->group);
    meet();
    ubep_destroy(process == 1 ? earlier : NULL);
    rank_close(pair);
}

/* The double aborts if a kernel reaches for a window that is not there. */
static void be_alone_under_each_protocol(int process)
{
    int played = 0;
    rank_open_elastic(pair, process, UBEP_SHARING_FD);
    ubep_config *config = &pair->config;
    config->atomic_bytes = 16;
    config->combine = UBEP_COMBINE_PULL;
    for (config->sync = 1; config->sync <= UBEP_SYNC_SENTINEL; config->sync++)
        for (config->schedule = 1; config->schedule <= UBEP_SCHEDULE_PICK; config->schedule++)
            for (config->window_tokens = 1; config->window_tokens <= TOKENS;
                 config->window_tokens++) {
                if (rank_create(pair) == UBEP_INVALID)
                    continue;
                assert_ok(rank_connect(pair));
                rank_play_round(pair);
                regroup(pair, "\0\1\1");
                rank_play_round(pair);
                rank_destroy(pair);
                played++;
            }
    assert_true(played >= 20); /* of 50; the rest are refused */
    rank_close(pair);
}

static void no_protocol_touches_a_rank_with_a_blank_handle(void **state)
{
    (void)state;
    run_case("guard=0", 1, be_alone_under_each_protocol);
}

static void connect_a_loopback_group(int process)
{
    (void)process;
    ranks_open(pair, true);
    pair->config.elastic = 1;
    assert_ok(ranks_create_loopback(pair));
    for (int i = 0; i < 2; i++)
        assert_ok(ubep_export(pair[i].group, board->handles + i, &last_error));
    assert_refused(rank_connect(pair), UBEP_INVALID, "connected already");
    ranks_play_loopback_round(pair);
    ranks_close(pair);
}

static void for_each_sharing(int processes, case_body *body)
{
    for (sharing = UBEP_SHARING_FABRIC; sharing <= UBEP_SHARING_IPC; sharing++)
        run_case("gpus=3,fabric=works,guard=0", processes, body);
}

static void a_window_is_replaced_and_released_under_a_graph(void **state)
{
    (void)state;
    for_each_sharing(2, replace_rank_1);
    run_case("", 1, connect_a_loopback_group);
}

static void a_connect_that_fails_half_way_leaves_the_group_usable(void **state)
{
    (void)state;
    for_each_sharing(3, fail_half_way);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(placing_a_layer_never_waits_and_its_refusal_is_not_lost),
        cmocka_unit_test(a_peek_passes_a_stuck_kernel_and_any_capture),
        cmocka_unit_test(a_failure_in_the_queue_leaves_no_valid_output),
        cmocka_unit_test(no_protocol_touches_a_rank_with_a_blank_handle),
        cmocka_unit_test(a_window_is_replaced_and_released_under_a_graph),
        cmocka_unit_test(a_connect_that_fails_half_way_leaves_the_group_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
