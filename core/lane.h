/* The lane contract: all that core/ and the run-time scheduler know of the world.
 *
 * A back end defines UB_LANE (the qualifiers of a lane function) and struct ub_lane, includes this
 * file, and defines every function in it. It then includes core/protocol.h, so the core is compiled
 * once for each back end.
 *
 * Threads. A lane has lane_width() threads, which all run the core with the same control flow. They
 * call each function below together and with the same arguments (but for lane_total), and get the
 * same result. A function that touches memory acts as a lane_sync() before and after it does.
 *
 * Launches. A back end runs ub_run() on all lanes of a rank at once. Each lane starts as if it had
 * itself done all that the rank did before, in its earlier launches or outside them, and had then
 * released.
 *
 * Order. All lanes agree on the order of the stores to one word or block. None sees it go back, and
 * a store comes after any that its lane has loaded there. No load returns a store that was made
 * only because of that load's outcome. The core orders all else by fences (docs/safety.md).
 *
 * Windows. They start zeroed, and the core names a place in one by (rank, byte offset) alone. Words
 * are 8-byte aligned. Rows and blocks start on a multiple of 64 bytes, and blocks also on one of
 * the atomic width that the back end declared in the plan.
 */
#ifndef UB_CORE_LANE_H
#define UB_CORE_LANE_H

#include "core/call.h"
#include "core/plan.h"

typedef struct ub_lane ub_lane;

/* Who am I. */
UB_LANE int lane_index(const ub_lane *lane);
UB_LANE int lane_thread(const ub_lane *lane);
UB_LANE int lane_width(const ub_lane *lane);
UB_LANE const ub_rank *lane_rank(const ub_lane *lane);

/* The lane's threads meet, and each then sees what the others wrote. */
UB_LANE void lane_sync(ub_lane *lane);

/* Memory for this lane alone, laid out as plan.scratch. Nothing in it outlives a launch. */
UB_LANE char *lane_scratch(ub_lane *lane);

/* plan.table_bytes of memory that every lane of the rank would fill alike, so lanes may share the
 * memory and the work. This thread fills parts `first`, `first + step`, ... and, once
 * lane_table_filled has returned, sees all parts. Each lane calls both once in a dispatch send. */
typedef struct {
    int32_t *entries;
    int first, step;
} ub_table;

UB_LANE ub_table lane_table(ub_lane *lane);
UB_LANE void lane_table_filled(ub_lane *lane);

/* Words. Each is atomic and relaxed; they have no order among themselves. Loads read the rank's own
 * window. lane_store is a lane_store_words of one. */
UB_LANE uint64_t lane_load(ub_lane *lane, uint64_t at);
UB_LANE void lane_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count);
UB_LANE void lane_store(ub_lane *lane, int peer, uint64_t at, uint64_t word);
UB_LANE void lane_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                              int count);

/* Fences, over all ranks. Whoever loads a word stored after a release, and then acquires, sees all
 * that the releasing lane did before it. */
UB_LANE void lane_release(ub_lane *lane);
UB_LANE void lane_acquire(ub_lane *lane);

/* All lanes of the rank meet; it is a release and an acquire on behalf of them all. For the
 * baselines. False if the launch was given up. */
UB_LANE bool lane_barrier(ub_lane *lane);

/* The one wait:
 *
 *     lane_wait_begin(lane);
 *     while (!look_at_own_window())
 *         if (!lane_wait(lane, peer, at, bytes))
 *             give up, naming the peer;
 *
 * lane_wait returns once [at, at + bytes) may have changed since the look. It is false when the
 * time since lane_wait_begin passes the back end's limit, or another lane has given up. A back end
 * may count the time against `peer`. */
UB_LANE void lane_wait_begin(ub_lane *lane);
UB_LANE bool lane_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes);

/* Plain moves, which only fences order. lane_put sends a row's body and label as one transfer;
 * lane_copy stays in the rank's ordinary memory; lane_clear zeroes part of its own window. A clear
 * must also come after the words and blocks that the lane has loaded there, though no fence says
 * so. */
UB_LANE void lane_put(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                      const void *body, const void *label);
UB_LANE void lane_get(ub_lane *lane, void *to, uint64_t at, ub_size size);
UB_LANE void lane_copy(ub_lane *lane, void *to, const void *from, ub_size size);
UB_LANE void lane_clear(ub_lane *lane, uint64_t at, ub_size size);

/* Reads a row once, from `row` or (if that is NULL) from the rank's own window at `at`, and copies
 * it to each of `count` places in ordinary memory. */
UB_LANE void lane_spread(ub_lane *lane, void *const *to, int count, const void *row, uint64_t at,
                         ub_size size);

/* Moves between scratch and a window that may race with each other. Each block of the atomic width
 * is stored and loaded whole, in any order. */
UB_LANE void lane_put_blocks(ub_lane *lane, int peer, uint64_t at, const void *from, ub_size size);
UB_LANE void lane_get_blocks(ub_lane *lane, void *to, uint64_t at, ub_size size);

/* Sums rows of `size`, of the plan's dtype: from zero, in fp32, in the order given, each product
 * rounded before it is added; then rounds to the nearest even value. */
UB_LANE void lane_sum(ub_lane *lane, void *out, const ub_term *terms, int count, ub_size size);

/* The same sum, as the body of a row in a window: a lane_put that needs no row in between.
 * It may spoil scratch's first plain row, where the back end has all of plan.scratch.bytes. */
UB_LANE void lane_put_sum(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                          const ub_term *terms, int count);

/* Quantises one token as the plan says (backends/numbers.h has the arithmetic). */
UB_LANE void lane_quantise(ub_lane *lane, void *values, float *scales, const void *token);

/* The sum of each thread's own `value`. */
UB_LANE uint64_t lane_total(ub_lane *lane, uint64_t value);

/* Vector steps over values[0, n), in ordinary memory. */

/* How many lie in [low, high). */
UB_LANE int lane_count(ub_lane *lane, const int32_t *values, int n, int32_t low, int32_t high);
/* The smallest that is at least `low`, or INT32_MAX; `low` is not negative. */
UB_LANE int32_t lane_least(ub_lane *lane, const int32_t *values, int n, int32_t low);
/* The first index from `from` on that holds `value`, or n. */
UB_LANE int lane_find(ub_lane *lane, const int32_t *values, int from, int n, int32_t value);
/* counts[b] = how many equal low + b, for b < bins. */
UB_LANE void lane_histogram(ub_lane *lane, const int32_t *values, int n, int32_t low, int bins,
                            uint32_t *counts);
/* Replaces each by the sum of those before it; returns the sum of all. */
UB_LANE uint32_t lane_scan(ub_lane *lane, uint32_t *values, int n);

/* Marks, free on hardware: the phase that starts here, and work that the core did by itself on so
 * many entries. */
UB_LANE void lane_phase(ub_lane *lane, ub_phase phase);
UB_LANE void lane_work(ub_lane *lane, uint32_t entries);

/* Spreads 0 <= i < n over the lane's threads. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define UB_FOR_THREADS(lane, i, n) for (int i = lane_thread(lane); i < (n); i += lane_width(lane))
// NOLINTEND(bugprone-macro-parentheses)

#endif
