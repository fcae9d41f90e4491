/* The lane contract: all that core/ and the run-time scheduler know of the world.
 *
 * A back end defines UB_LANE (the qualifiers of a lane function) and struct ub_lane, includes this
 * file, and defines every function in it and in scheduler/lane_steps.h. It then includes
 * core/protocol.h, so the core is compiled once for each back end.
 *
 * Threads. A lane has lane_width() threads, which all run the core with the same control flow. They
 * call each function below together and with the same arguments (but for lane_total), and get the
 * same result. A function that touches memory acts as a lane_sync() before and after it does.
 *
 * Workgroups. Lane i belongs to workgroup i % layout.workgroups, whose lanes share fast memory and
 * can meet cheaply, as the warps of a CUDA block do. The workgroup_ functions are called by all its
 * threads together, and the thread_ functions by one thread alone.
 *
 * Launches. A back end runs ub_run() on all lanes of a rank at once. Each lane starts as if it had
 * itself done all that the rank did before, in its earlier launches or outside them.
 *
 * Order. All lanes agree on the order of the stores to one word or block. None sees it go back, and
 * a store comes after any that its lane has loaded there. No load returns a store that was made
 * only because of that load's outcome. The core orders all else by fences (docs/design/safety.md).
 *
 * Windows. They start zeroed, and the core names a place in one by (rank, byte offset). Words are
 * 8-byte aligned. Rows and blocks start on a multiple of 64 bytes, and blocks also on one of
 * the atomic width that the back end declared in the layout.
 */
#ifndef UB_CORE_LANE_H
#define UB_CORE_LANE_H

#include "core/call.h"
#include "core/layout.h"
#include "scheduler/lane_steps.h"

/* Who am I. */
UB_LANE int lane_index(const ub_lane *lane);
UB_LANE int lane_thread(const ub_lane *lane);
UB_LANE int lane_width(const ub_lane *lane);
UB_LANE const ub_rank *lane_rank(const ub_lane *lane);
/* The rank's layout, wherever the back end reads it fastest. */
UB_LANE const ub_group_layout *lane_layout(const ub_lane *lane);
UB_LANE int workgroup_index(const ub_lane *lane);
UB_LANE int workgroup_lanes(const ub_lane *lane);
/* The lane's place among them. */
UB_LANE int workgroup_member(const ub_lane *lane);

/* The lane's state, or a copy that is faster to use; lane_keep_state then writes it back. */
UB_LANE ub_lane_state *lane_state(ub_lane *lane);
UB_LANE void lane_keep_state(ub_lane *lane);

/* The lane's threads meet, and each then sees what the others wrote. */
UB_LANE void lane_sync(ub_lane *lane);

/* Memory for this lane alone, laid out as layout.scratch. Nothing in it outlives a launch. */
UB_LANE char *lane_scratch(ub_lane *lane);

/* layout.table_bytes of memory that every lane of the rank would fill alike, so lanes may share the
 * memory and the work. This thread fills parts `first`, `first + step`, ... and, once
 * lane_table_filled has returned, sees all parts. Each lane calls both once in a dispatch send. */
typedef struct {
    int32_t *entries;
    int first, step;
} ub_table;

UB_LANE ub_table lane_table(ub_lane *lane);
UB_LANE void lane_table_filled(ub_lane *lane);

/* The workgroup's threads meet, and each then follows all that the others did. Returns whether all
 * were `ok`. */
UB_LANE bool workgroup_meet(ub_lane *lane, bool ok);

/* Memory for this workgroup alone, laid out as layout.shared. Nothing in it outlives a launch. */
UB_LANE char *workgroup_memory(ub_lane *lane);

/* Atomic among the workgroup's threads. The first is for its memory, and returns the old bits; the
 * second is for ordinary memory. */
UB_LANE uint32_t thread_set_bits(uint32_t *word, uint32_t bits);
UB_LANE void thread_add(uint64_t *total, uint64_t value);

/* How many bits are set, and how many are clear above the highest of them; there must be one. */
UB_LANE uint32_t thread_count_bits(uint32_t bits);
UB_LANE uint32_t thread_leading_zeros(uint32_t bits);

/* Words. Each is atomic and relaxed; they have no order among themselves. Loads read the rank's own
 * window. lane_store is a lane_store_words of one. */
UB_LANE uint64_t lane_load(ub_lane *lane, uint64_t at);
UB_LANE void lane_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count);
UB_LANE void lane_store(ub_lane *lane, int peer, uint64_t at, uint64_t word);
UB_LANE void lane_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                              int count);
UB_LANE void thread_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count);
UB_LANE void thread_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                                int count);

/* Fences, over all ranks. Whoever loads a word stored after a release, and then acquires, sees all
 * that the releasing lane did before it. */
UB_LANE void lane_release(ub_lane *lane);
UB_LANE void lane_acquire(ub_lane *lane);
/* A release of no more than came before the launch, or before the lane's last barrier. */
UB_LANE void lane_release_settled(ub_lane *lane);
/* The workgroup meets, and then its last lane releases. */
UB_LANE void workgroup_release(ub_lane *lane);

/* All lanes of the rank meet, and each then follows all that the others did. It is no fence to
 * other ranks. False if the launch was given up. */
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
 * may count the time against `peer`. thread_wait is the same for a thread that looks by itself. */
UB_LANE void lane_wait_begin(ub_lane *lane);
UB_LANE bool lane_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes);
UB_LANE bool thread_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes);

/* A place in a window, as a pointer that only the moves, sums and quantising below may follow. */
UB_LANE char *lane_address(const ub_lane *lane, int peer, uint64_t at);

/* Plain moves, which only fences order. lane_put sends a body and its metadata as one transfer.
 * lane_clear zeroes part of the rank's own window; it must also come after the words and blocks
 * that the lane has loaded there, though no fence says so. */
UB_LANE void lane_put(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                      const void *body, const void *metadata);
UB_LANE void lane_copy(ub_lane *lane, void *to, const void *from, ub_size size);
UB_LANE void lane_clear(ub_lane *lane, uint64_t at, ub_size size);

/* Reads a piece of a row once, and copies it into each of the `count` rows that is not NULL. */
UB_LANE void lane_spread(ub_lane *lane, char *const *to, int count, const char *row,
                         ub_piece piece);

/* The same, with a row's scales, which are fetched in the same trip. They go to each of `count`
 * places or, if `to` is NULL, to the start of scratch. */
typedef struct {
    char *const *to;
    const char *from;
    uint32_t bytes; /* may be 0 */
} ub_scale_copy;

UB_LANE void lane_spread_with(ub_lane *lane, char *const *to, int count, const char *row,
                              ub_piece piece, ub_scale_copy scales);

/* A hint that the workgroup will soon read the UB_SECTOR_BYTES around this ordinary address. */
enum { UB_SECTOR_BYTES = 32 };

UB_LANE void thread_prefetch(const void *memory);

/* Moves between scratch and a window that may race with each other. Each block of the atomic width
 * is stored and loaded whole, in any order. */
UB_LANE void lane_put_blocks(ub_lane *lane, int peer, uint64_t at, const void *from, ub_size size);
UB_LANE void lane_get_blocks(ub_lane *lane, void *to, uint64_t at, ub_size size);

/* Sums a piece of some rows of the layout's dtype: from zero, in fp32, in the order given, each
 * product rounded before it is added; then rounds to the nearest even value. */
UB_LANE void lane_sum(ub_lane *lane, char *out, const ub_term *terms, int count, ub_piece piece);

/* Quantises a piece of a token as the layout says (backends/numbers.h has the arithmetic). The
 * piece counts the bytes of `values`, and splits no group of channels that share a scale. `values`
 * and `scales` are in scratch or in the rank's own window. `global_scale` is that of ub_tokens. */
UB_LANE void lane_quantise(ub_lane *lane, char *values, char *scales, const char *token,
                           const float *global_scale, ub_piece piece);

/* Which of a row's scales that gives. */
UB_LANE ub_piece ub_scales_of_piece(const ub_shape *shape, ub_piece piece)
{
    ub_size size = piece.size;
    if (ub_has_byte_scales(shape->quantise)) {
        int shift = shape->quantise == UB_TO_NVFP4 ? 3 : 5; /* a scale for 8 or 32 bytes of codes */
        uint32_t rest = (1u << shift) - 1;
        ub_piece scales = {piece.offset >> shift,
                           {(size.bytes + rest) >> shift, (size.nominal + rest) >> shift}};
        return scales;
    }
    uint32_t each = sizeof(float), rest = UB_FP8_GROUP - 1;
    bool has_groups = shape->quantise == UB_TO_FP8;
    ub_piece scales = {each * (piece.offset / UB_FP8_GROUP),
                       {each * (has_groups ? (size.bytes + rest) / UB_FP8_GROUP : 1),
                        each * (has_groups ? (size.nominal + rest) / UB_FP8_GROUP : 1)}};
    return scales;
}

/* The sum of each thread's own `value`. */
UB_LANE uint64_t lane_total(ub_lane *lane, uint64_t value);

/* Marks, free on hardware: the phase that starts here, and work that the core did by itself on so
 * many entries, as a lane or shared out over the workgroup. */
UB_LANE void lane_phase(ub_lane *lane, ub_phase phase);
UB_LANE void lane_work(ub_lane *lane, uint32_t entries);
UB_LANE void workgroup_work(ub_lane *lane, uint32_t entries);
/* The same for one step in which each thread has a run of the entries that it must take in order.
 * The numbers are the calling thread's own. */
UB_LANE void lane_work_in_series(ub_lane *lane, uint32_t entries, uint32_t longest_run);

/* A hint that from here on the core keeps more in registers, and leaves moves and sums fewer. */
UB_LANE void lane_spare_registers(ub_lane *lane);

/* A back end may define this to keep the loops below from being unrolled. */
#ifndef UB_ROLLED
#define UB_ROLLED
#endif

/* Spread 0 <= i < n over the lane's threads, the workgroup's threads, and the workgroup's lanes. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define UB_FOR_THREADS(lane, i, n)                                                                 \
    UB_ROLLED for (int i = lane_thread(lane); i < (n); i += lane_width(lane))
#define UB_FOR_WORKGROUP(lane, i, n)                                                               \
    UB_ROLLED for (int i = workgroup_member(lane) * lane_width(lane) + lane_thread(lane); i < (n); \
                   i += workgroup_lanes(lane) * lane_width(lane))
#define UB_FOR_MEMBERS(lane, i, n)                                                                 \
    UB_ROLLED for (int i = workgroup_member(lane); i < (n); i += workgroup_lanes(lane))
// NOLINTEND(bugprone-macro-parentheses)

#endif
