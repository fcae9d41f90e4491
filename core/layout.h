/* What all ranks of a group agree on: the shape, the switches, and where everything lies. */
#ifndef UB_CORE_LAYOUT_H
#define UB_CORE_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

#include "core/lane_state.h"
#include "core/paths.h"
#include "core/switches.h"
#include "scheduler/costs.h"
#include "scheduler/replicas.h"
#include "support/inline.h"

enum {
    UB_MAX_TOPK = 64,
    UB_MAX_LANES = 1024,
    UB_SIGNAL_BATCH = 32, /* the most rows that share one release fence */
    UB_LINE_BYTES = 64,
    UB_RECEIVER_BYTES = 128,
    UB_MAX_SLOTS_PER_RANK = (1 << 17) - 1,
    UB_EXPERT_BITS = 14,
    UB_EXPERT_MASK = (1 << UB_EXPERT_BITS) - 1,
    UB_PIECE_BYTES = 512, /* rows are cut at multiples of this */
    UB_WORD_TOKENS = 32,  /* in a word of a bitmap */
    UB_QUEUE_DEPTH = 4,   /* tiles in each channel of the queue */
};

enum { UB_BF16, UB_FP16 };
enum { UB_AS_IT_IS, UB_TO_FP8, UB_TO_INT8, UB_TO_NVFP4, UB_TO_MXFP8 };
/* Channels that share a scale. */
enum { UB_FP8_GROUP = 128, UB_NVFP4_GROUP = 16, UB_MXFP8_GROUP = 32 };

typedef struct {
    uint32_t row_bytes;    /* of a dispatched row, without `scale_bytes` */
    uint32_t hidden;       /* a combined row has so many 16-bit values */
    uint32_t atomic_bytes; /* what the back end stores and loads whole */
} ub_row_sizes;

typedef struct {
    int ranks, lanes;
    int workgroup_lanes; /* the most that can form a workgroup; 0 is 1 */
    int tile_rows;       /* the most that one takes at a time; 0 for the default */
    int max_tokens, topk, experts, slots_per_rank;
    ub_row_sizes rows;
    /* The rows that a simulator charges for, if it moves shorter ones; else zero. */
    ub_row_sizes nominal;
    uint32_t nominal_scale_bytes;
    /* Stamps repeat after so many uses of a buffer: at least 2, or 0 for the most. */
    uint32_t stamp_period;
    /* If not 0, the experts write their results straight into the window, which has room for so
     * many (at most max_rows), and combine pulls them from there. */
    uint32_t result_rows;
    bool rows_in_window; /* the experts read dispatched rows where they landed */

    int dtype;             /* of results and sums, and of tokens that are quantised */
    uint32_t token_hidden; /* the channels of a token */
    int quantise;          /* in dispatch */
    bool rounds_scales;    /* up to powers of two */
    uint32_t scale_bytes;  /* that travel beside a dispatched row */
    /* Each token's last pick is the last expert, and is not among the caller's ids. */
    bool shared_expert;
    /* In the `expert` layout, either or neither: each slot's rows start at a multiple of
     * `alignment`, or each slot has room for `slot_capacity`. */
    uint32_t alignment, slot_capacity;

    /* A round streams if any rank gives it more tokens than this; 0 is max_tokens. */
    int window_tokens;
    int queue_tokens; /* in a tile of the queue; 0 for no queue */
    int layers;       /* that have a placement each; 0 is 1 */
    bool is_elastic;  /* ranks may be excluded */
} ub_shape;

/* What a move carries, and what it is charged for. They are equal on hardware. */
typedef struct {
    uint32_t bytes, nominal;
} ub_size;

/* The part of a row that one lane moves. */
typedef struct {
    uint32_t offset;
    ub_size size;
} ub_piece;

/* n / d is n * factor >> shift, for any n below 2^31. A GPU has no instruction that divides. */
typedef struct {
    uint32_t factor, shift;
} ub_divisor;

/* A sum that is not a number has the 16 bits that NVIDIA's conversions give it, in either type. */
enum { UB_NAN_BITS = 0x7fff, UB_FLOAT_NAN_BITS = 0x7fffffff };

/* One of a token's picks. A dispatched row carries, as its metadata, the picks that it serves. */
typedef struct {
    uint32_t cell;        /* token * topk + k at the source */
    int32_t slot : 18;    /* local to the receiver; -1 ends the list early */
    uint32_t expert : 14; /* its low bits, so that a rank with another placement notices */
    uint32_t index;       /* among the source's rows for that slot; once received, the output row */
    float weight;
} ub_pick;

/* A row as it travels (core/wire.h), in a cell of a window. */
typedef struct {
    int sync;               /* the switch's, but that a result may have a flag instead */
    ub_size body, metadata; /* the latter is picks_per_row picks, and then the scales */
    uint32_t metadata_at;   /* from the start of the body */
    ub_size wire;           /* body, metadata, flags and padding */
    ub_size block;          /* the atomic width */
    uint32_t flag_bytes;    /* at the end of each fused block */
} ub_format;

/* Cells of one size in a window. A signal follows the row, for the sync modes that have one. */
typedef struct {
    uint64_t at;
    uint32_t stride, signal_at;
} ub_cells;

/* The words of the counts that a rank sends each peer (core/counts.h). */
enum { UB_COUNTS_CREDIT, UB_COUNTS_ROWS, UB_COUNTS_SLOTS /* and one more for each further slot */ };

/* The words with which a rank tells of a slot's sums (core/replica_choice.h). */
enum { UB_SUM_TOTAL, UB_SUM_BEFORE, UB_SUM_WORDS };

/* A signal is a stamp and, for `checksum`, a sum. */
enum { UB_SIGNAL_STAMP, UB_SIGNAL_SUM, UB_SIGNAL_WORDS };

/* A signal that a lane has yet to send. */
typedef struct {
    uint64_t words[UB_SIGNAL_WORDS];
    uint64_t at;
    int peer;
} ub_signal;

/* One row of a weighted sum. */
typedef struct {
    const char *row;
    float weight;
    bool rounds; /* if more terms follow, the sum so far is first rounded as a row would be */
} ub_term;

/* Where one of the rank's own picks went. */
typedef struct {
    int32_t peer;      /* -1 if no row of its own comes back; or UB_LOST_SLOT */
    uint32_t position; /* among the peer's results for this rank, at results_per_row to a row */
    float weight;
} ub_sent;

/* ---- the records of the token schedules (core/token_send.h) ---- */

/* A row's metadata is a header word, and then these words for each pick that the row serves. */
enum { UB_METADATA_SLOT, UB_METADATA_INDEX, UB_METADATA_WEIGHT, UB_METADATA_WORDS };

/* One of the rank's own picks, while its tile is sent. */
typedef struct {
    int32_t slot, id; /* the slot is the peer's own number for it, if it is not negative */
    float weight;
    uint32_t position;      /* of its row, among those that the peer gets from this rank */
    uint32_t index;         /* among this rank's rows for that slot */
    uint8_t entry, entries; /* its place among the row's picks, and their number */
} ub_own_pick;

/* One term of the sum of one of the rank's own tokens. */
typedef struct {
    int32_t peer;
    uint32_t pick, position;
    float weight;
} ub_awaited;

/* How many terms a token's sum has, and how many of them lead because they are the rank's own. */
typedef struct __attribute__((aligned(4))) {
    uint8_t all, own;
    uint16_t is_lost; /* it picked an expert that has no live copy */
} ub_term_counts;

/* A row that arrived, and one of the picks that it serves. */
typedef struct {
    int32_t source, picks;
} ub_arrived;

typedef struct {
    uint32_t pick, row; /* at the source, and in the output */
    float weight;
} ub_served;

/* The terms of a token's sum, in its row of a tile's table. */
typedef struct {
    int32_t first, count;
} ub_tile_sum;

/* A row while its tile is received or returned. */
typedef struct {
    const char *from;
    int32_t source, token, picks;
} ub_tile_row;

/* The rows that came from other ranks in a dispatch, and the results that will go back to them. */
typedef struct {
    uint32_t rows, results;
} ub_remote_rows;

/* ---- the records of a route (core/route.h) ---- */

typedef struct {
    uint64_t serial;    /* the caller's struct has the same, unless the memory was used again */
    uint64_t ballot;    /* of the ranks that it was made among */
    uint64_t handshake; /* at which it was made: its name on all ranks */
    uint32_t arrived, output_rows;
    int32_t tokens, steps;
} ub_route_header;

typedef struct {
    ub_own_pick pick;
    int32_t peer; /* -1 if it does not travel */
} ub_outgoing;

/* What two ranks have to do with each other in one step of one channel. */
typedef struct {
    uint32_t first, rows; /* the arrivals that come from the peer's tile */
    int32_t first_token;  /* of that tile */
    uint32_t is_reached;  /* by any token of this rank's tile */
} ub_tile_link;

/* The words of a handshake. Those from the tokens on are sent only with the counts. */
enum {
    UB_HANDSHAKE_NUMBER,
    UB_HANDSHAKE_CALL,
    UB_HANDSHAKE_TOKENS,
    UB_HANDSHAKE_FIRST_ROW, /* of the peer's, in the sender's list */
    UB_HANDSHAKE_ROWS,
    UB_HANDSHAKE_SLOTS /* and one more for each further slot */
};

/* The words that a rank stores at each peer to regroup (core/regroup.h). */
enum { UB_ROLL_BALLOT, UB_ROLL_VOTE, UB_ROLL_MEMBERS, UB_ROLL_DISMISSAL, UB_ROLL_PREVAILS };

typedef struct {
    ub_shape shape;
    ub_switches switches;
    ub_paths paths;
    ub_split_model split;
    int workgroups;
    struct {
        ub_divisor workgroups, topk, slots, picks_per_peer, count_columns;
    } by;
    bool by_token;      /* one of the token schedules */
    int topk_bits;      /* enough for any k */
    int tile_words;     /* a tile of tokens to send has UB_WORD_TOKENS times as many */
    int tile_rows;      /* that a workgroup receives, returns or sums at a time */
    int picks_per_peer; /* the most that a token has on one rank */
    int picks_per_row, results_per_row;
    int copies_per_row; /* that are pushed: one, or with the schedule `pick` one for each pick */
    int signal_batch;   /* the rows that share one release fence */
    bool has_epilogue;  /* a call may go on after its steps: see core/protocol.h */
    /* A rank whose batch streams says that it sends so many rows, which no round can bring. */
    uint32_t streaming_mark;
    int bundle_shift; /* 1 << this many of a source's rows lie together, to go as one transfer */
    uint32_t rows_per_peer; /* the most that one rank sends another in a round */
    ub_format dispatch, combine;
    ub_format metadata_alone; /* in place of a dispatched row that need not be copied */

    /* Offsets in each of a window's two buffers. */
    struct {
        ub_cells counts;        /* [source] */
        uint64_t counted;       /* [lane] words: this count lane's sums are ready */
        uint64_t returned;      /* [peer] words, for `barrier`: all its results are there */
        uint64_t control_bytes; /* of those three */
        ub_cells rows;          /* [position][source]; position first keeps the used part dense */
        ub_cells returns;       /* [token][k]: a pushed result, or just a pulled one's signal */
        ub_cells offers; /* results to be pulled: [position][source], or [output row] in place */
        /* For the token schedules alone, whose offers go by arrival. */
        ub_cells metadata;     /* [position][source] */
        ub_cells staged;       /* [token]: own rows, to be pulled or just quantised */
        uint64_t result_flags; /* [token][k] words */
        uint64_t bytes;
    } buffer;

    /* Offsets in a window, after the buffers. A place is one tile's, in one channel. */
    struct {
        ub_cells handshakes;     /* [2][source] */
        uint64_t flags, credits; /* [channel][peer] words */
        uint64_t weights;        /* [place][token][weights_per_token] words */
        uint64_t places;         /* [place][token][results_per_token] cells */
        uint64_t staged;         /* [place][token] cells, or a route's list; may be the same */
        uint32_t cell_bytes;
        int results_per_token, weights_per_token;
        int steps; /* the most that a call takes */
    } queue;
    ub_cells roll;        /* [source], in an elastic group */
    uint64_t states_at;   /* the lanes' states, where a peer can see who is late */
    uint64_t barriers_at; /* [lane] words, for a back end to build its barrier on */
    uint64_t window_bytes;
    uint32_t max_rows; /* of a dispatch's output, with padding */

    /* Offsets in the routing state: what a rank keeps of a round, in ordinary memory, from dispatch
     * to combine. DeepEP calls it a handle. It starts with what a route holds too. */
    struct {
        uint64_t ids;    /* int32 [token][k]: to tell repeats, when weights come with the combine */
        uint64_t remote; /* ub_remote_rows */
        /* For the token schedules, and routes. */
        uint64_t awaited;     /* ub_awaited [token][term] */
        uint64_t term_counts; /* ub_term_counts [token] */
        uint64_t own_rows;    /* uint32 [token][k]: the output row of a pick that stayed */
        /* For routes alone. The last ends a route, which may have room for fewer rows. */
        uint64_t header;    /* ub_route_header */
        uint64_t counts;    /* uint32: rows by [slot], then by [source] */
        uint64_t slot_ends; /* uint32 [slot]: the output row after its last */
        uint64_t outgoing;  /* ub_outgoing [token][k] */
        uint64_t links;     /* ub_tile_link [step][channel][peer] */
        uint64_t incoming;  /* ub_pick [arrival][picks_per_peer] */

        uint64_t zeros;  /* a result that nothing writes */
        uint64_t ballot; /* uint64 [2], from the lane that regroups to the others */
        /* For the paper's schedules. */
        uint64_t sent;        /* ub_sent [token][k] */
        uint64_t sent_counts; /* uint32 [peer][its rows, then its slots] */
        uint64_t source_rows; /* uint32 [source] */
        uint64_t before; /* uint32 [source][slot]: rows of the same counter's earlier sources */
        uint64_t totals; /* uint32 [counter][slot] */
        uint64_t first_result; /* uint32 [peer]: where its results for this rank start, in place */
        uint64_t own_picks;    /* uint32: those that stayed on this rank */
        uint64_t metadata;     /* ub_pick [position][source][picks_per_row] */
        /* For the token schedules. */
        uint64_t first_arrivals; /* uint32 [source + 1] */
        uint64_t arrived;        /* ub_arrived [arrival] */
        uint64_t served;         /* ub_served [arrival][picks_per_row] */
        uint64_t bytes;
    } routing;

    /* Entries of a layer's table of int32, which starts with its replicas' `first`. */
    struct {
        uint32_t replica_slots, slot_experts;
        uint32_t own_shared_slot; /* where the rank's tokens find the shared expert on it; or -1 */
        /* These are only there for the replica rules that use them. */
        uint32_t by_rank;                       /* distances, or room for ub_turns_fill */
        uint32_t turns, turn_experts, levelled; /* ub_turns, and the number of its experts */
        uint32_t slot_copies;                   /* [slot]: its place in the replicas, or -1 */
        uint32_t entries;
    } table;

    /* Offsets in a lane's scratch. */
    struct {
        uint64_t receiver, words, counts, firsts, metadata, terms, targets, signals, wire, plain;
        uint32_t plain_stride;
        uint64_t bytes;
    } scratch;
    uint64_t table_bytes;

    /* Offsets in a workgroup's memory, for the token schedules and routes. It is bounded whatever
     * the batch. A key is a slot of any rank or, after those, a rank. */
    struct {
        uint32_t bitmaps, before; /* uint32 [word][key]: the tokens that picked it, and a prefix */
        uint32_t totals;          /* uint32 [key] */
        uint32_t peers, routes;   /* int32 and ub_own_pick [pick], of the workgroup's share */
        uint32_t message;         /* words */
        uint32_t counts;          /* uint32 [rows, then slots][source + 1] */
        uint32_t first_rows;      /* uint32 [slot + 1] */
        uint32_t first_listed;    /* uint32 [peer]: its first row in the list of a new route */
        uint32_t slot_experts;    /* int32 [slot] */
        uint32_t rows;            /* ub_tile_row [tile_rows] */
        uint32_t sums;            /* ub_tile_sum [tile_rows] */
        uint32_t send_targets, targets, scale_targets; /* pointers [row][pick] */
        uint32_t terms;                                /* ub_term [row][pick] */
        uint32_t flags;                                /* ub_served [row][pick] */
        uint32_t bytes;
    } shared;

    /* For levelling (core/replica_choice.h). */
    struct {
        /* Offsets in a window, of words: [own slot][source], and [slot][UB_SUM_WORDS]. */
        uint64_t counts_at, sums_at, end_at;
        /* Offsets in a workgroup's memory, of 32-bit numbers. */
        uint32_t bitmaps;           /* [word][expert], of the whole batch */
        uint32_t totals, before;    /* [expert] */
        uint32_t rows, ranks, ends; /* [copy] */
        uint32_t slot_loads;        /* [slot] */
        uint32_t sources;           /* [rank]: a slot's counts, and then the ranks' loads */
    } choice;
} ub_group_layout;

/* Whether the kernels that are compiled for the commonest path can run a group's rounds. */
UB_INLINE bool ub_has_common_path(const ub_group_layout *layout)
{
    return layout->by_token && layout->switches.schedule != UB_SCHEDULE_PICK &&
           !ub_is_levelling(layout->switches.replicas);
}

/* Whether a row's results come back as one weighted sum, whoever makes it. */
UB_INLINE bool ub_sums_first(const ub_group_layout *layout)
{
    return layout->paths.returns != UB_RETURN_EACH;
}

UB_INLINE bool ub_can_stream(const ub_shape *shape)
{
    return shape->window_tokens < shape->max_tokens;
}

/* What a route's memory takes for each row that arrives, after routing.incoming bytes. */
UB_INLINE uint32_t ub_route_row_bytes(const ub_group_layout *layout)
{
    return (uint32_t)layout->picks_per_peer * (uint32_t)sizeof(ub_pick);
}

/* Whether a scale is one byte. Else it is a float. */
UB_INLINE bool ub_has_byte_scales(int quantise)
{
    return quantise == UB_TO_NVFP4 || quantise == UB_TO_MXFP8;
}

/* The channels whose codes are a piece of a quantised row. */
typedef struct {
    uint32_t first, count;
} ub_channels;

UB_INLINE ub_channels ub_channels_of_piece(const ub_shape *shape, ub_piece piece)
{
    uint32_t in_byte = shape->quantise == UB_TO_NVFP4 ? 2 : 1;
    uint32_t first = piece.offset * in_byte, count = piece.size.bytes * in_byte;
    ub_channels channels = {
        first, count < shape->token_hidden - first ? count : shape->token_hidden - first};
    return channels;
}

/* What a preset may look at. */
ub_setting ub_setting_of(const ub_shape *shape, const ub_costs *costs);

/* Pure: the same on every rank. */
bool ub_group_layout_make(ub_group_layout *layout, const ub_shape *shape, ub_switches switches,
                          const ub_costs *costs, ub_error *error);

/* The most picks that come to a rank in a round: from one rank whose batch does not stream, and
 * from all ranks. */
typedef struct {
    uint64_t from_one, from_all;
} ub_load;

/* Leaves room for no more than that. Nothing checks a round against it, so this is only for a
 * caller that knows every rank's batches, as a simulated replay does. */
bool ub_group_layout_narrow(ub_group_layout *layout, ub_load load, ub_error *error);

#endif
