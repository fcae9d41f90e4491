/* Races and deadlocks, in the protocol's own terms. */
#include <stdio.h>
#include <string.h>

#include "backends/hostile/world.h"

enum { NAME_BYTES = 96, TOLD_WAITS = 6 };

typedef struct {
    char text[NAME_BYTES];
} phrase;

/* Rows and results may share the queue's bytes, and are told apart by the call. */
static phrase name_in_queue(const ub_group_layout *layout, const ub_call *call, uint64_t at)
{
    uint64_t ranks = (uint64_t)layout->shape.ranks, tile = (uint64_t)layout->shape.queue_tokens;
    phrase made;
    if (at < layout->queue.flags) {
        ub_cells cells = layout->queue.handshakes;
        uint64_t word = (at - cells.at) % cells.stride / sizeof(uint64_t);
        snprintf(made.text, sizeof made.text, "%srank %d's handshake",
                 word == UB_HANDSHAKE_NUMBER ? ""
                 : word == UB_HANDSHAKE_CALL ? "the call in "
                                             : "the counts in ",
                 (int)((at - cells.at) / cells.stride % ranks));
    } else if (at < layout->queue.weights) {
        bool is_flag = at < layout->queue.credits;
        uint64_t word =
            (at - (is_flag ? layout->queue.flags : layout->queue.credits)) / sizeof(uint64_t);
        snprintf(made.text, sizeof made.text, "rank %d's %s in channel %d", (int)(word % ranks),
                 is_flag ? "flag" : "credit", (int)(word / ranks));
    } else {
        bool is_weight = at < layout->queue.places;
        bool has_results = call->first_step >= UB_COMBINE_SEND;
        uint64_t token = is_weight ? (at - layout->queue.weights) / sizeof(uint64_t) /
                                         (uint64_t)layout->queue.weights_per_token
                         : has_results ? (at - layout->queue.places) / layout->queue.cell_bytes /
                                             (uint64_t)layout->queue.results_per_token
                                       : (at - layout->queue.staged) / layout->queue.cell_bytes;
        /* A new route's list lies over the staged rows, and may go on after them. */
        uint64_t place = token / tile / (uint64_t)layout->workgroups;
        if (place >= UB_QUEUE_DEPTH || place >= (uint64_t)layout->queue.steps)
            return (phrase){"the list in the queue"};
        snprintf(made.text, sizeof made.text, "%splace %d of channel %d in the queue",
                 is_weight ? "a weight in " : "", (int)place,
                 (int)(token / tile) % layout->workgroups);
    }
    return made;
}

static phrase name_place(const ub_group_layout *layout, const ub_call *call, uint64_t window_at)
{
    phrase made = {"no cell"};
    if (window_at >= layout->states_at)
        return made;
    if (window_at >= layout->choice.counts_at)
        return (phrase){"the counts that choose replicas"};
    if (window_at >= layout->roll.at)
        return (phrase){"the roll"};
    if (window_at >= UB_BUFFERS * layout->buffer.bytes)
        return name_in_queue(layout, call, window_at);
    uint64_t at = window_at % layout->buffer.bytes, ranks = (uint64_t)layout->shape.ranks;
    const struct {
        ub_cells cells;
        const char *noun, *owner;
        uint64_t owners; /* the cell's number modulo this is its owner's */
    } parts[] = {
        {layout->buffer.counts, "counts", "rank", ranks},
        {{layout->buffer.counted, 8, 8}, "count flag", "lane", UINT64_MAX},
        {{layout->buffer.returned, 8, 8}, "combine flag", "rank", ranks},
        {layout->buffer.metadata, "metadata", "rank", ranks},
        {{layout->buffer.result_flags, layout->by_token ? 8 : 0, 8},
         "result flag",
         "pick",
         UINT64_MAX},
        {layout->buffer.staged, "staged row", "token", UINT64_MAX},
        {layout->buffer.returns, "result", "pick", UINT64_MAX},
        {layout->buffer.rows, "row", "rank", ranks},
        {layout->buffer.offers, "offer", "cell", UINT64_MAX},
    };
    size_t part = sizeof parts / sizeof *parts - 1;
    while (at < parts[part].cells.at || parts[part].cells.stride == 0)
        part--;
    ub_cells cells = parts[part].cells;
    uint64_t cell = (at - cells.at) / cells.stride, within = (at - cells.at) % cells.stride;
    cell >>= cells.at == layout->buffer.rows.at ? layout->bundle_shift : 0;
    const char *piece = part == 0 && within == UB_COUNTS_CREDIT * sizeof(uint64_t)
                            ? "the credit in "
                        : within >= cells.signal_at ? "the signal of "
                                                    : "";
    snprintf(made.text, sizeof made.text, "%s%s %d's %s in buffer %d", piece, parts[part].owner,
             (int)(cell % parts[part].owners), parts[part].noun,
             (int)(window_at / layout->buffer.bytes));
    return made;
}

/* NULL for a round, which has steps. */
static const char *name_call(const ub_call *call)
{
    static const char *const names[] = {
        [UB_CALL_COUNT] = "ubep_count_rows",     [UB_CALL_ROUTE] = "ubep_dispatch_routed",
        [UB_CALL_ALONG] = "ubep_dispatch_along", [UB_CALL_PLACE] = "ubep_place_layer",
        [UB_CALL_ROLL] = "ubep_roll_call",       [UB_CALL_REGROUP] = "ubep_regroup"};
    return call->kind == UB_CALL_ALONG && call->first_step == UB_COMBINE_SEND ? "ubep_combine_along"
                                                                              : names[call->kind];
}

static phrase name_agent(const hostile_world *world, uint32_t agent, bool with_step)
{
    const hostile_rank *rank = world->ranks + agent / (world->lanes_per_rank + 1);
    int index = rank->group.rank.index, lane = (int)(agent - rank->agent) - 1;
    phrase made;
    int used = lane < 0 ? snprintf(made.text, NAME_BYTES, "the experts of rank %d", index)
                        : snprintf(made.text, NAME_BYTES, "rank %d lane %d", index, lane);
    if (lane < 0 || !with_step)
        return made;
    if (name_call(rank->call)) {
        snprintf(made.text + used, NAME_BYTES - (size_t)used, ", in %s,", name_call(rank->call));
        return made;
    }
    const ub_lane_state *state = rank->group.rank.states + lane;
    const uint64_t *epochs = state->epochs;
    int step = rank->call->first_step;
    step += epochs[step] != rank->lanes[lane].first_epoch;
    snprintf(made.text + used, NAME_BYTES - (size_t)used, ", in %s of epoch %llu,%s",
             ub_step_names[step], (unsigned long long)epochs[step],
             state->visits % 2 ? " which streams," : "");
    return made;
}

void hostile_tell_trouble(const hostile_world *world, hostile_access access,
                          hostile_outcome outcome, ub_error *error)
{
    if (outcome.trouble == HOSTILE_EXHAUSTED) {
        ub_error_set(error, UB_FAILED, "the run is too large for the memory, or too long");
        return;
    }
    phrase who = name_agent(world, access.agent, true);
    int owner = world->ranks->incarnations ? access.window % world->rank_count : access.window;
    if (outcome.trouble == HOSTILE_OUTSIDE) {
        ub_error_set(error, UB_FAILED, "stray access: %s reaches for offset %llu of rank %d",
                     who.text, (unsigned long long)outcome.at, owner);
        return;
    }
    const hostile_rank *rank = world->ranks + access.agent / (world->lanes_per_rank + 1);
    phrase place = name_place(&world->ranks->group.rank.layout, rank->call, outcome.at);
    if (outcome.trouble == HOSTILE_UNWRITTEN) {
        ub_error_set(error, UB_FAILED, "race: %s reads %s of rank %d, which no one has written",
                     who.text, place.text, owner);
        return;
    }
    ub_error_set(error, UB_FAILED,
                 "race: %s %s %s of rank %d, and no fence puts that after its %s by %s", who.text,
                 outcome.trouble == HOSTILE_LOAD_TOO_EARLY ? "reads" : "overwrites", place.text,
                 owner, outcome.trouble == HOSTILE_STORE_TOO_EARLY ? "reading" : "writing",
                 name_agent(world, outcome.other, false).text);
}

/* A rank's sleeper that says most: one that waits for another rank, if there is one. */
static const hostile_lane *sleeper_of(const hostile_world *world, const hostile_rank *rank)
{
    const hostile_lane *found = NULL;
    for (const hostile_lane *lane = rank->lanes; lane < rank->lanes + world->lanes_per_rank; lane++)
        if (lane->sleeps && (!found || !found->bytes || lane->peer != lane->rank.index))
            found = lane;
    return found;
}

/* The steps of rounds, and the visits to the queue, that a rank has behind it. */
static uint64_t progress_of(const hostile_lane *lane)
{
    const ub_lane_state *state = lane->rank.states + lane->index;
    const uint64_t *epochs = state->epochs;
    return epochs[0] + epochs[1] + epochs[2] + epochs[3] + state->visits;
}

void hostile_tell_deadlock(const hostile_world *world, ub_error *error)
{
    /* The rank that is farthest behind is nearest the cause, so start from there. */
    int first = 0, waiting = 0;
    for (int rank = 0; rank < world->rank_count; rank++) {
        const hostile_lane *lane = sleeper_of(world, world->ranks + rank);
        const hostile_lane *hindmost = sleeper_of(world, world->ranks + first);
        first = lane && (!hindmost || progress_of(lane) < progress_of(hindmost)) ? rank : first;
        waiting += lane != NULL;
    }
    ub_error_set(error, UB_FAILED, "deadlock of %d rank%s", waiting, waiting == 1 ? "" : "s");
    for (int i = 0, told = 0; i < world->rank_count && told < TOLD_WAITS; i++) {
        const hostile_lane *lane =
            sleeper_of(world, world->ranks + (first + i) % world->rank_count);
        if (!lane)
            continue;
        size_t used = strlen(error->text);
        snprintf(error->text + used, sizeof error->text - used, "%s %s waits on rank %d for %s",
                 told++ ? ";" : ":", name_agent(world, lane->agent, true).text, lane->peer,
                 lane->bytes ? name_place(&lane->rank.layout, lane->home->call, lane->at).text
                             : "a barrier");
    }
}
