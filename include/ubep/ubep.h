/* ubep: dispatch and combine for mixture-of-experts layers. docs/guide/library.md is the manual.
 *
 *     ubep_create -> ubep_export -> (all-gather the handles) -> ubep_connect
 *     for each layer: ubep_dispatch -> (run the experts) -> ubep_combine
 *     ubep_destroy
 *
 * The library has no global state, and allocates nothing once a group is connected. One thread at a
 * time may use a group; different groups are independent.
 *
 * A struct that starts with `size` may gain fields at its end, and zero in a field always asks for
 * the default. Start one with UBEP_INIT.
 */
#ifndef UBEP_UBEP_H
#define UBEP_UBEP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#define UBEP_INIT(type)                                                                            \
    ([] {                                                                                          \
        type ubep_fresh{};                                                                         \
        ubep_fresh.size = sizeof ubep_fresh;                                                       \
        return ubep_fresh;                                                                         \
    }())
#else
#define UBEP_INIT(type) ((type){.size = sizeof(type)})
#endif

#define UBEP_API __attribute__((visibility("default")))

/* Of the library that is loaded, such as "0.1.0". */
UBEP_API const char *ubep_version(void);

/* ---- errors ---- */

/* From the call that breaks a group on, counts of rows are 0 and sums are NaN. */
typedef enum {
    UBEP_OK = 0,
    UBEP_FAILED = 1,   /* the system refused something, such as memory or a thread */
    UBEP_INVALID = 2,  /* a bad argument, or a call out of order. Nothing was done */
    UBEP_BAD_ID = 3,   /* an expert id was out of range. The call was done without that pick */
    UBEP_TIMEOUT = 4,  /* some ranks did not take part. The group is now broken */
    UBEP_OVERFLOW = 5, /* more rows came than the output holds. The group is now broken */
    UBEP_BROKEN = 6,   /* by an earlier error: make another group, or see ubep_regroup */
    /* A peer has another placement, route or list of excluded ranks. The group is now broken. */
    UBEP_MISMATCH = 7,
    /* A token picked an expert whose copies are all on excluded ranks. The combine was done, and
     * the sum of each such token is NaN. */
    UBEP_LOST_EXPERT = 8,
} ubep_status;

/* Any function that takes one writes it only on failure, and accepts NULL. */
typedef struct {
    char message[1024];
} ubep_error;

UBEP_API const char *ubep_status_name(ubep_status status);

/* ---- describing a group ---- */

enum {
    UBEP_BACKEND_HOST = 0, /* processes or threads on one machine */
    UBEP_BACKEND_CUDA =
        1, /* GPUs (docs/guide/gpu.md). Calls are queued on a stream, and return at once */
};

/* How a GPU's window reaches other processes. Within a process, ranks use plain pointers. */
enum {
    UBEP_SHARING_AUTO = 0,   /* the first of these that works */
    UBEP_SHARING_FABRIC = 1, /* a fabric handle, across an NVL72 */
    UBEP_SHARING_FD = 2,     /* a file descriptor, on one host */
    UBEP_SHARING_IPC = 3,    /* legacy CUDA IPC, on one host */
};

enum { UBEP_BF16 = 0, UBEP_FP16 = 1 };

/* What dispatch delivers for a token. */
enum {
    UBEP_PAYLOAD_PLAIN = 0,  /* its `hidden` values as they are */
    UBEP_PAYLOAD_FP8 = 1,    /* quantised to e4m3, with a float scale for each 128 channels */
    UBEP_PAYLOAD_INT8 = 2,   /* quantised to int8, with one float scale */
    UBEP_PAYLOAD_OPAQUE = 3, /* the caller's own `row_bytes` and `scale_bytes` */
    /* Quantised to e2m1, two to a byte and the first in the low half, with an e4m3 scale for each
     * 16 channels. See tokens.global_scale. */
    UBEP_PAYLOAD_NVFP4 = 4,
    UBEP_PAYLOAD_MXFP8 = 5, /* quantised to e4m3, with a UE8M0 scale for each 32 channels */
};

/* The protocol's switches (docs/design/protocol.md). Zero keeps the preset's own setting. */
enum {
    UBEP_SYNC_BARRIER = 1,
    UBEP_SYNC_FLAG,
    UBEP_SYNC_FUSED,
    UBEP_SYNC_CHECKSUM,
    UBEP_SYNC_SENTINEL
};
enum {
    UBEP_SCHEDULE_EXPERT = 1,
    UBEP_SCHEDULE_BALANCED,
    UBEP_SCHEDULE_HIERARCHICAL,
    UBEP_SCHEDULE_TOKEN,
    UBEP_SCHEDULE_TOKEN_PULL,
    UBEP_SCHEDULE_PICK
};
enum { UBEP_COUNT_LANES_NONE = -1, UBEP_COUNT_LANES_AUTO = -2 /* or a number from 1 */ };
enum { UBEP_DEDUP_OFF = 1, UBEP_DEDUP_ON };
enum { UBEP_LAYOUT_EXPERT = 1, UBEP_LAYOUT_RANK };
enum { UBEP_COMBINE_PUSH = 1, UBEP_COMBINE_PULL };
enum { UBEP_BUNDLE_OFF = 1, UBEP_BUNDLE_ON };
enum { UBEP_OVERLAP_OFF = 1, UBEP_OVERLAP_ON };
/* Which copy of an expert serves a token (docs/guide/rebalancing.md). The last two exchange counts
 * first, so even a dispatch's send waits for all ranks to come to theirs. */
enum {
    UBEP_REPLICAS_ROTATE = 1, /* each in turn: the default */
    UBEP_REPLICAS_NEAREST,    /* the rank's own, or those of the least hop class */
    UBEP_REPLICAS_LOAD,       /* so that the busiest rank gets the fewest rows */
    UBEP_REPLICAS_FEWEST      /* one copy, so that the busiest rank runs the fewest experts */
};

/* For bindings. The name of switch `index`, from 0, is its field in ubep_config, such as
 * "schedule". That of a value, from 1, is such as "token-pull"; count_lanes has none. NULL past the
 * last. */
UBEP_API const char *ubep_switch_name(int32_t index);
UBEP_API const char *ubep_switch_value_name(int32_t index, int32_t value);

/* What the scheduler may know of the machine. The same on every rank. */
typedef struct {
    size_t size;
    const uint8_t *hop_classes; /* [ranks][ranks], larger is farther. NULL: all are alike */
    double lane_gb_per_s;       /* one lane's copy rate. 0: the back end's own costs */
    double latency_ns;          /* to the average peer */
    double poll_ns;             /* one load or store of a flag */
    double entry_ns;            /* one entry of a count or search */
    int64_t in_flight;          /* transfers that a lane overlaps. 0: any number */
    int64_t rank_in_flight;     /* and that all of a rank's lanes do. 0: any number */
} ubep_topology;

/* All ranks give the same values, except where a field says "each rank's own". Nothing that it
 * points to is needed after ubep_create returns. */
typedef struct {
    size_t size;
    const char *protocol;          /* "auto" (default), "ubep", "bsp", "onesided" or "deepep" */
    const ubep_topology *topology; /* may be NULL */
    /* [ranks][slots_per_rank] experts, -1 for none. NULL: in order, with replicas in the spare
     * slots; ubep_get_placement then says which. */
    const int32_t *placement;
    const char *vector; /* host: "portable", "avx2" or "avx512". NULL: the widest there is */

    int32_t backend;
    int32_t rank; /* each rank's own */
    int32_t ranks;
    int32_t lanes; /* host: threads, with the caller's; 0 is one. CUDA: warps; 0 fills max_sms */
    int32_t timeout_ms; /* of any one wait; each rank's own. 0: a minute */

    int32_t max_tokens; /* that one rank gives to one dispatch */
    int32_t hidden;
    int32_t topk;
    int32_t experts;        /* routed ones */
    int32_t shared_expert;  /* 1: every token also goes to one more, whose id is `experts` */
    int32_t slots_per_rank; /* 0: as few as hold all experts, and the shared one on each rank */

    int32_t dtype; /* of tokens, results and sums */
    int32_t payload;
    int32_t row_bytes, scale_bytes; /* for UBEP_PAYLOAD_OPAQUE only */

    int32_t layout;        /* rows grouped by slot, or by source rank */
    int32_t alignment;     /* by slot: each slot's rows start at a multiple of this */
    int32_t slot_capacity; /* by slot: pad the output to [slots_per_rank][slot_capacity] */
    /* Room in the window for so many results, so that combine copies none: see
     * ubep_result_buffer. 0: none. UBEP_WORST_CASE: as many as a dispatch can bring. */
    int32_t result_rows;

    int32_t sync, schedule, count_lanes, dedup, combine;
    /* For tests: reuse a round's stamp after so many uses of a buffer. 0: after 2^32 - 1. */
    int32_t stamp_period;
    int32_t reserved; /* zero */

    /* For CUDA only. A rank's GPU is the one that is current when its group is made. */
    void *stream;    /* a cudaStream_t or CUstream; each rank's own. NULL: the legacy default */
    int32_t max_sms; /* that a call may occupy. 0: 32, or as many as `lanes` needs */
    int32_t sharing;
    /* What to trust the path to store whole. 0: the 8 bytes that CUDA promises. 16, or on NVLink
     * 128, allows sync FUSED. */
    int32_t atomic_bytes;
    int32_t allow_pcie; /* 1: accept peers without native atomics; each rank's own */

    /* 1: dispatch copies no row out, and arrivals.rows is not used; see ubep_row_buffer. */
    int32_t rows_in_window;
    int32_t bundle, overlap; /* two more switches */
    int32_t round_scales;    /* 1: fp8 scales are rounded up to powers of two */

    /* A batch that does not fit in so large a window streams through a queue. 0: with `auto`,
     * 1 GiB, unless 256 tokens need more; with other protocols, UBEP_UNBOUNDED. */
    int64_t max_window_bytes;
    int64_t window_tokens;  /* the largest batch that does not stream. 0: as many as fit */
    int32_t routes;         /* 1: allow ubep_count_rows and the calls that take a ubep_route */
    int32_t elastic;        /* 1: allow ubep_regroup */
    int32_t layers;         /* that have a placement each. 0 is one */
    int32_t combine_hidden; /* the values in a result and in a sum. 0: hidden */
    int32_t replicas;       /* one more switch */
    int32_t unused;         /* zero */
} ubep_config;

enum { UBEP_WORST_CASE = -1, UBEP_UNBOUNDED = -1 };

/* What follows from a config. */
typedef struct {
    size_t size;
    uint64_t window_bytes;  /* shared memory, for each rank */
    uint64_t private_bytes; /* other memory, for each rank, without its threads' stacks */
    uint64_t max_rows;      /* an output of so many rows holds any dispatch */
    int32_t row_bytes;      /* of a delivered row */
    int32_t scale_bytes;    /* of its scales; 0 if it has none */
    int32_t slots_per_rank;
    int32_t picks; /* of a token: topk, and one more with a shared expert */
    int32_t sync, schedule, count_lanes, dedup, layout, combine; /* as the preset came out */
    /* A route's memory takes route_bytes, and route_row_bytes for each row of its output. */
    uint64_t route_bytes;
    int32_t route_row_bytes;
    int32_t window_tokens; /* a round streams if any rank gives it more tokens than this */
} ubep_sizes;

/* Checks a config, and touches nothing but `sizes`. */
UBEP_API ubep_status ubep_get_sizes(const ubep_config *config, ubep_sizes *sizes,
                                    ubep_error *error);

/* ---- a group's life ---- */

/* One rank's membership of a group. */
typedef struct ubep_group ubep_group;

/* Opaque bytes, with no pointers: copy them to the other ranks in any way. */
typedef struct {
    unsigned char bytes[256];
} ubep_handle;

/* Waits for no other rank. `*group` is NULL on failure. */
UBEP_API ubep_status ubep_create(const ubep_config *config, ubep_group **group, ubep_error *error);
UBEP_API ubep_status ubep_export(const ubep_group *group, ubep_handle *handle, ubep_error *error);

/* handles[ranks], in the order of the ranks. Refuses ranks whose configs differ, naming the field.
 * Waits for no other rank, but each one's group must still exist.
 *
 * An elastic group may connect again, with new handles for ranks that it has excluded, or if it is
 * broken for any. A handle of zeros stands for an excluded rank that nobody replaces. */
UBEP_API ubep_status ubep_connect(ubep_group *group, const ubep_handle *handles, ubep_error *error);

/* Waits for no other rank, and may be called in any state, or with NULL. On CUDA it first waits for
 * the GPU's queued work. */
UBEP_API void ubep_destroy(ubep_group *group);

/* Ends a rank's part in the group, but keeps its window. With UBEP_SHARING_IPC, or with peers in
 * the same process, all ranks on CUDA must have done this before any destroys its group. */
UBEP_API void ubep_disconnect(ubep_group *group);

/* All of config.ranks (up to 64) on the current GPU, connected: for tests and timing on one card.
 * Fills groups[ranks]; destroy each. One thread at a time may use them, and they share one stream.
 * A rank's call is only posted. ubep_launch_loopback, on any of the groups, queues all posted calls
 * as one grid. With `lanes` and `max_sms` 0, the ranks divide the GPU between them. */
UBEP_API ubep_status ubep_create_loopback(const ubep_config *config, ubep_group **groups,
                                          ubep_error *error);
UBEP_API ubep_status ubep_launch_loopback(ubep_group *group, ubep_error *error);

/* An all-gather for one user's processes or threads on one machine, for callers that have no other.
 * All give the same `name`, of up to 64 bytes, which no other gathering may use at the same time.
 * `all` gets [ranks][bytes]. A `timeout_ms` of 0 is a minute. */
UBEP_API ubep_status ubep_allgather_local(const char *name, int32_t rank, int32_t ranks,
                                          const void *mine, size_t bytes, void *all,
                                          int32_t timeout_ms, ubep_error *error);

/* Replaces the placement of every layer, when no dispatch is unreceived. Every rank does so, with
 * the same one, before the same round. On CUDA it waits for the stream. */
UBEP_API ubep_status ubep_set_placement(ubep_group *group, const int32_t *placement,
                                        ubep_error *error);

/* The same for one layer, and as a call like dispatch: on CUDA it is queued, may be captured in a
 * graph, and reads `placement` from the GPU's memory when it runs. It waits for no other rank. */
UBEP_API ubep_status ubep_place_layer(ubep_group *group, int32_t layer, const int32_t *placement,
                                      ubep_error *error);

/* Fills placement[layers][ranks][sizes.slots_per_rank] with those in force. On CUDA it waits for
 * the stream, once ubep_place_layer has been used. */
UBEP_API ubep_status ubep_get_placement(const ubep_group *group, int32_t *placement,
                                        ubep_error *error);

/* ---- a round ---- */

/* Input to dispatch. It may be reused as soon as the send returns. With no tokens, the pointers may
 * be NULL. */
typedef struct {
    size_t size;
    const void *rows;            /* [tokens][hidden] of dtype; or, if opaque, [tokens][row_bytes] */
    const void *scales;          /* if opaque: [tokens][scale_bytes] */
    const int32_t *ids;          /* [tokens][topk]; -1 for none */
    const float *weights;        /* [tokens][topk], for combine. NULL: all 1 */
    const float *shared_weights; /* [tokens], of the shared expert. NULL: all 1 */
    int32_t tokens;
    int32_t reserved;        /* zero */
    const int64_t *wide_ids; /* in place of `ids` */
    int32_t layer;           /* whose placement it follows */
    /* Along a route: the rows are [tokens][row_bytes], with no scales, and arrive as they are,
     * whatever the group's payload. At most 2 * hidden, or 2 * combine_hidden. 0: as in dispatch.
     */
    int32_t row_bytes;
    /* For NVFP4: one float, read when the call runs. A value is code * scale / this. NULL: 1 */
    const float *global_scale;
} ubep_tokens;

typedef struct {
    int32_t rank, token;
} ubep_origin;

/* How scales are written. By column is for UBEP_PAYLOAD_FP8, and needs config.slot_capacity. */
enum {
    UBEP_SCALES_BY_ROW = 0,
    UBEP_SCALES_BY_COLUMN = 1, /* float [slots_per_rank][scales of a row][slot_capacity] */
    /* The same, of uint32 words that hold the exponents of four scales, the first in the low byte.
     * Needs config.round_scales. */
    UBEP_SCALES_UE8M0 = 2,
    /* For NVFP4 and MXFP8, as block-scaled GEMMs read them: tiles of 128 rows by 4 scales, so that
     * a row takes sizes.scale_bytes rounded up to a multiple of 4. Scale c of row r is the byte at
     * [r / 128][c / 4][r % 32][r / 32 % 4][c % 4]. Needs an alignment or a slot capacity that is a
     * multiple of 128. In a tile that has any row, the padding is set to zero. */
    UBEP_SCALES_TILED = 3,
};

/* Output of dispatch, in the caller's memory. Rows are ordered by slot, source rank and token; or,
 * in the layout by rank, by source rank and token. Padding is left as it was. */
typedef struct {
    size_t size;
    uint64_t capacity;     /* in rows */
    void *rows;            /* [capacity][sizes.row_bytes] */
    void *scales;          /* [capacity][sizes.scale_bytes], if that is not 0 */
    uint32_t *slot_rows;   /* [slots_per_rank]: the tokens that picked each slot. May be NULL */
    uint32_t *source_rows; /* [ranks]: the rows that each rank sent. May be NULL */
    ubep_origin *origins;  /* [capacity]. May be NULL */
    int32_t *slots;        /* by rank: [capacity][sizes.picks] local slots; -1 if not here */
    /* By rank: [capacity][sizes.picks]. By slot, with a route: [capacity], or NULL. */
    float *weights;
    int32_t scale_layout;
    int32_t reserved;       /* zero */
    uint64_t slot_capacity; /* for this call, up to config.slot_capacity. 0: that */
} ubep_arrivals;

/* Input to combine: [row][combine_hidden] of dtype, a result for each row of the arrivals. In the
 * layout by rank, the caller has already summed over the row's slots by their weights. */
typedef struct {
    size_t size;
    const void *rows; /* with config.result_rows: what ubep_result_buffer gave for this round */
    /* These are for ubep_combine_along. */
    const float *weights; /* in the shape of arrivals.weights, for sums.pick_weights; or NULL */
    int32_t hidden;       /* of results and sums: up to hidden or combine_hidden. 0: the latter */
    int32_t unweighted;   /* 1: every weight counts as 1 */
} ubep_results;

/* Output of combine: [tokens][combine_hidden] of dtype, each token's results summed by weight. */
typedef struct {
    size_t size;
    void *rows;
    /* [tokens][topk], in place of those given to dispatch; or NULL. Each pick's result must come
     * back by itself: dedup off, or in the layout by slot, result_rows or fp16. */
    const float *weights;
    /* [tokens][topk]: the experts that those weights are for; or NULL for the dispatch's. A result
     * that no id names is left out. An id that the token was not sent to makes its sum NaN. */
    const int32_t *ids;
    const int64_t *wide_ids; /* in place of `ids` */
    /* [tokens][sizes.picks]: what results.weights held for each pick, and 0 for a pick of nothing.
     * It is NaN where the expert's rank gave no results.weights. */
    float *pick_weights;
} ubep_sums;

/* Every rank makes the same calls in the same order, with or without tokens. */
UBEP_API ubep_status ubep_dispatch(ubep_group *group, const ubep_tokens *tokens,
                                   const ubep_arrivals *arrivals, ubep_error *error);
UBEP_API ubep_status ubep_combine(ubep_group *group, const ubep_results *results,
                                  const ubep_sums *sums, ubep_error *error);

/* The same in halves, with other work between them. Two rounds may be in flight, and each call
 * takes the oldest round that is due for it. A round that streams has no halves. */
UBEP_API ubep_status ubep_dispatch_send(ubep_group *group, const ubep_tokens *tokens,
                                        ubep_error *error);
UBEP_API ubep_status ubep_dispatch_receive(ubep_group *group, const ubep_arrivals *arrivals,
                                           ubep_error *error);
UBEP_API ubep_status ubep_combine_send(ubep_group *group, const ubep_results *results,
                                       ubep_error *error);
UBEP_API ubep_status ubep_combine_receive(ubep_group *group, const ubep_sums *sums,
                                          ubep_error *error);

/* With config.result_rows: where the experts write the results of the round that is next to be
 * combined. It differs from round to round, and may be written from now until that round's combine
 * send. */
UBEP_API ubep_status ubep_result_buffer(ubep_group *group, void **rows, ubep_error *error);

/* With config.rows_in_window: where the rows of the last dispatch that was received lie, until that
 * round's combine send. Row i of source s is at rows + (i * ranks + s) * stride. All else that
 * arrives, and the results, keep the packed order. */
UBEP_API ubep_status ubep_row_buffer(ubep_group *group, const void **rows, uint64_t *stride,
                                     ubep_error *error);

/* ---- routes ---- */

/* These need config.routes. They are whole calls, take batches of any size, and belong to no round.
 * Every rank makes the same ones in the same order, along the same route. */

/* Any pointer may be NULL. */
typedef struct {
    size_t size;
    uint32_t *rows;        /* one number: the capacity that the arrivals need, with padding */
    uint32_t *slot_rows;   /* as in ubep_arrivals */
    uint32_t *source_rows; /* likewise */
} ubep_counts;

/* Says what a dispatch of these ids would bring this rank. It reads no rows and moves none. */
UBEP_API ubep_status ubep_count_rows(ubep_group *group, const ubep_tokens *tokens,
                                     const ubep_counts *counts, ubep_error *error);

/* Where a dispatch sent each token, and what arrived. It lives in the caller's memory, so to drop
 * one is to free that. Copies of the struct are the same route. */
typedef struct {
    size_t size;
    void *memory;      /* aligned to 16 bytes; see ubep_sizes.route_bytes. On CUDA, the GPU's */
    uint64_t bytes;    /* of that */
    uint64_t words[4]; /* the library's */
} ubep_route;

/* A dispatch that needs no combine. It fills `route`, whose size, memory and bytes are given. */
UBEP_API ubep_status ubep_dispatch_routed(ubep_group *group, const ubep_tokens *tokens,
                                          const ubep_arrivals *arrivals, ubep_route *route,
                                          ubep_error *error);

/* Sends other rows of as many tokens to the same places. Ids, weights and layer are the route's. */
UBEP_API ubep_status ubep_dispatch_along(ubep_group *group, const ubep_route *route,
                                         const ubep_tokens *tokens, const ubep_arrivals *arrivals,
                                         ubep_error *error);
UBEP_API ubep_status ubep_combine_along(ubep_group *group, const ubep_route *route,
                                        const ubep_results *results, const ubep_sums *sums,
                                        ubep_error *error);

/* ---- serving on without some ranks ---- */

/* These need config.elastic, work on a broken group, and wait for the other ranks; on CUDA, for the
 * stream too. Rounds in flight are given up. */

/* Finds which ranks are gone, where a timeout also names those that were only held up. Every
 * survivor calls it. silent[ranks] gets 1 for each rank that is excluded already, or has not called
 * this or ubep_regroup within the timeout. The group is then broken, until ubep_regroup. */
UBEP_API ubep_status ubep_roll_call(ubep_group *group, uint8_t *silent, ubep_error *error);

/* Goes on with the ranks that have 0 in excluded[ranks], which all give the same list. That may let
 * in a rank that was excluded, or its replacement. Earlier routes are then stale. In a loopback
 * group it is only posted, like any call. */
UBEP_API ubep_status ubep_regroup(ubep_group *group, const uint8_t *excluded, ubep_error *error);

/* ---- calls that are queued ---- */

/* On CUDA a call returns once it is queued, and can report only a bad argument or an earlier
 * failure. These report all else: ubep_poll as far as the GPU has
 * come, by reading a word, and ubep_wait once the stream is done. On the host, calls report for
 * themselves. */
UBEP_API ubep_status ubep_poll(ubep_group *group, ubep_error *error);
UBEP_API ubep_status ubep_wait(ubep_group *group, ubep_error *error);

/* For later calls. The caller sees to it that they run after the earlier ones. */
UBEP_API ubep_status ubep_set_stream(ubep_group *group, void *stream, ubep_error *error);

/* ---- counters ---- */

/* Rows and bytes are those that came from other ranks or went back to them, with their scales. */
typedef struct {
    size_t size;
    uint64_t dispatches, combines;
    uint64_t tokens;                        /* that this rank dispatched */
    uint64_t rows_received, bytes_received; /* in dispatch */
    uint64_t rows_returned, bytes_returned; /* in combine */
    uint64_t wait_ns;                       /* of all lanes, for all peers */
} ubep_totals;

/* Totals since the group was made or the counters were reset. Any pointer may be NULL. */
typedef struct {
    size_t size;
    uint64_t *expert_rows;  /* [experts + shared_expert]: tokens that this rank served */
    uint64_t *peer_wait_ns; /* [ranks]: time that this rank's lanes waited for each */
    uint8_t *missing;       /* [ranks]: 1 for each rank that a timeout named */
    uint64_t *layer_rows;   /* [layers][experts + shared_expert]: expert_rows, layer by layer */
    ubep_totals *totals;
} ubep_counters;

/* Works on a broken group too. On CUDA both wait for the stream. */
UBEP_API ubep_status ubep_read_counters(const ubep_group *group, const ubep_counters *counters,
                                        ubep_error *error);
UBEP_API void ubep_reset_counters(ubep_group *group);

/* Reads them as far as the GPU has come, without waiting for the stream or holding it up. Each
 * number is whole, but a call that is running may be in some and not yet in others. Another thread
 * may call this during a dispatch or a combine, if it leaves `missing` NULL. */
UBEP_API ubep_status ubep_peek_counters(const ubep_group *group, const ubep_counters *counters,
                                        ubep_error *error);

/* ---- rebalancing (docs/guide/rebalancing.md) ---- */

/* One layer's traffic. Rows are counted over all ranks, as by summing their counters.layer_rows. */
typedef struct {
    size_t size;
    int64_t ranks, slots_per_rank;
    int64_t experts, shared_expert; /* as in ubep_config. A shared expert stays in its slots */
    const int32_t *placement;       /* [ranks][slots_per_rank], as it is now */
    const uint64_t *recent_rows;  /* [experts + shared_expert], in the period that has just ended */
    const uint64_t *earlier_rows; /* the same, in any time before it. May be NULL */
    double row_ns;                /* what one row more on the busiest rank adds to a layer */
    double move_ns;               /* copying one expert's weights to another rank */
    void *scratch; /* to work in, aligned to 8 bytes. It keeps nothing between calls */
    uint64_t scratch_bytes;
} ubep_traffic;

/* The scratch that a traffic needs, for its ranks * slots_per_rank. */
UBEP_API size_t ubep_rebalance_bytes(size_t slots);

/* Figures are forecasts for one more period. */
typedef struct {
    size_t size;
    int64_t moves; /* slots that must be given other weights. 0: the placement stays */
    double imbalance_before, imbalance_after; /* the busiest rank's rows over the mean */
    double saving_ns, copying_ns;
} ubep_rebalancing;

/* Writes the placement to use next: the same, unless moving a few experts saves more than chance
 * explains and than the copying takes. It is a pure function, so ranks that give it the same
 * traffic agree. It knows nothing of excluded ranks. `placement` may be traffic->placement, and
 * `outcome` may be NULL. */
UBEP_API ubep_status ubep_rebalance(const ubep_traffic *traffic, int32_t *placement,
                                    ubep_rebalancing *outcome, ubep_error *error);

#ifdef __cplusplus
}
#endif

#endif
