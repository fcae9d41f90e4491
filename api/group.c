/* Sizing, making, connecting and ending a group. */
#include <string.h>
#include <unistd.h>

#include "api/api.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/job.h"
#include "backends/host/host.h"
#include "support/hash.h"

/* The first word of a handle. Its last byte changes with the handle's or the window's layout. */
static const uint64_t handle_magic = 0x7562657000000007u;

enum { DEFAULT_SMS = 32 };

/* Assumed, for the lane split: a warp's rate, and NVLink's latency. */
static const ub_costs cuda_costs = {
    .lane_gb_per_s = 8, .latency_ns = 1000, .poll_ns = 300, .entry_ns = 0.5};

bool ub_design_for_cuda(ub_design *design, ubep_config config, ub_error *error)
{
    int64_t most_lanes = (int64_t)(config.max_sms ? config.max_sms : DEFAULT_SMS) * UB_MOST_WARPS;
    if (config.atomic_bytes != 0 && config.atomic_bytes != 8 && config.atomic_bytes != 16 &&
        config.atomic_bytes != 128)
        return ub_bad_input(error, "atomic_bytes is %d, and must be 8, 16 or 128 on CUDA",
                            config.atomic_bytes);
    if (config.max_sms > 0 && config.lanes > most_lanes)
        return ub_bad_input(error, "%d lanes do not fit in max_sms %d, at %d warps an SM",
                            config.lanes, config.max_sms, UB_MOST_WARPS);
    if (config.lanes == 0 && config.max_sms >= 0)
        config.lanes = most_lanes < UB_MAX_LANES ? (int32_t)most_lanes : UB_MAX_LANES;
    ub_abilities abilities = {config.atomic_bytes ? config.atomic_bytes : 8, UB_MOST_WARPS};
    return ub_design_make(design, &config, abilities, &cuda_costs, NULL, error);
}

/* `*vector` is NULL unless it is for the host. */
static bool design_for(ub_design *design, const ub_vector **vector, const ubep_config *given,
                       ub_error *error)
{
    ubep_config config;
    *vector = NULL;
    if (!UB_READ_GROWN(ubep_config, max_window_bytes, &config, given, error))
        return false;
    if (config.backend == UBEP_BACKEND_CUDA)
        return ub_design_for_cuda(design, config, error);
    if (config.atomic_bytes)
        return ub_bad_input(error,
                            "atomic_bytes is for CUDA; on the host it follows from `vector`");
    *vector = ub_vector_choose(config.vector, error);
    return *vector && ub_design_make(design, &config, (ub_abilities){(*vector)->atomic_bytes, 1},
                                     &ub_host_costs, NULL, error);
}

/* On CUDA, as if nothing fitted in shared memory. */
static uint64_t lane_bytes(const ub_group_layout *layout, bool is_host)
{
    ub_cuda_grid grid = ub_cuda_grid_for(layout, 0);
    return is_host ? ub_host_bytes(layout) : grid.blocks * grid.far_bytes;
}

static bool get_sizes(const ubep_config *config, ubep_sizes *sizes, ub_error *error)
{
    ub_design design;
    const ub_vector *vector;
    ubep_sizes ours;
    /* Only its size is read: the rest may hold an earlier answer. */
    if (!sizes || sizes->size < offsetof(ubep_sizes, route_bytes))
        return ub_bad_input(error, "start the ubep_sizes with UBEP_INIT(ubep_sizes)");
    if (!design_for(&design, &vector, config, error))
        return false;
    const ub_group_layout *layout = &design.layout;
    ubep_config resolved;
    ub_config_choose(&resolved, layout->switches);
    ours = (ubep_sizes){
        .size = sizes->size,
        .window_bytes = layout->window_bytes,
        .private_bytes = ub_group_bytes(layout) + lane_bytes(layout, vector != NULL),
        .max_rows = layout->max_rows,
        .row_bytes = (int32_t)layout->shape.rows.row_bytes,
        .scale_bytes = (int32_t)layout->shape.scale_bytes,
        .slots_per_rank = layout->shape.slots_per_rank,
        .picks = layout->shape.topk,
        .sync = resolved.sync,
        .schedule = resolved.schedule,
        .count_lanes = resolved.count_lanes,
        .dedup = resolved.dedup,
        .layout = resolved.layout,
        .combine = resolved.combine,
        .route_bytes = design.config.routes ? layout->routing.incoming : 0,
        .route_row_bytes = design.config.routes ? (int32_t)ub_route_row_bytes(layout) : 0,
        .window_tokens = layout->shape.window_tokens,
    };
    memcpy(sizes, &ours, sizes->size < sizeof ours ? sizes->size : sizeof ours);
    return true;
}

ubep_status ubep_get_sizes(const ubep_config *config, ubep_sizes *sizes, ubep_error *error)
{
    ub_error cause;
    return ub_answer(get_sizes(config, sizes, &cause), &cause, error);
}

static bool create(const ubep_config *config, ubep_group **group, ub_error *error)
{
    if (!group)
        return ub_bad_input(error, "the place for the group is NULL");
    ub_design design;
    const ub_vector *vector;
    *group = NULL;
    if (!design_for(&design, &vector, config, error))
        return false;
    *group = vector ? ub_host_create(&design, vector, error) : ub_cuda_create(&design, error);
    return *group != NULL;
}

ubep_status ubep_create(const ubep_config *config, ubep_group **group, ubep_error *error)
{
    ub_error cause;
    return ub_answer(create(config, group, &cause), &cause, error);
}

static bool create_loopback(const ubep_config *given, ubep_group **groups, ub_error *error)
{
    ubep_config config;
    ub_design design;
    if (!UB_READ_GROWN(ubep_config, max_window_bytes, &config, given, error))
        return false;
    if (!groups)
        return ub_bad_input(error, "the place for the groups is NULL");
    if (config.backend != UBEP_BACKEND_CUDA)
        return ub_bad_input(error, "a loopback group needs backend UBEP_BACKEND_CUDA");
    if (!ub_check_range("the ranks of a loopback group", config.ranks, 1, UB_MOST_LOOPBACK_RANKS,
                        error))
        return false;
    if (config.lanes == 0 && config.max_sms == 0) {
        int sms;
        if (!ub_cuda_count_sms(&sms, error))
            return false;
        config.max_sms = sms > config.ranks ? sms / config.ranks : 1;
    }
    return ub_design_for_cuda(&design, config, error) &&
           ub_cuda_create_loopback(&design, groups, error);
}

ubep_status ubep_create_loopback(const ubep_config *config, ubep_group **groups, ubep_error *error)
{
    ub_error cause;
    return ub_answer(create_loopback(config, groups, &cause), &cause, error);
}

bool ub_check_group(const ubep_group *group, ub_error *error)
{
    if (!group)
        return ub_bad_input(error, "the group is NULL");
    return group->process == getpid() ||
           ub_bad_input(error,
                        "the group belongs to process %d, and does not survive fork; make groups "
                        "after forking",
                        (int)group->process);
}

ubep_status ubep_launch_loopback(ubep_group *group, ubep_error *error)
{
    ub_error cause;
    return ub_answer(ub_check_group(group, &cause) && ub_cuda_launch_loopback(group, &cause),
                     &cause, error);
}

void ubep_disconnect(ubep_group *group)
{
    if (!ub_check_group(group, &(ub_error){0}))
        return;
    if (group->window && !group->has_stopped)
        group->rounds = *group->rank.states;
    group->broken = group->is_disconnected = true;
    group->has_stopped = group->window && !group->ops->disconnect;
    if (group->ops->disconnect)
        group->ops->disconnect(group);
}

void ubep_destroy(ubep_group *group)
{
    /* A forked child may not touch its parent's GPU, but can let go of the host's windows. */
    if (group && group->ops->destroy && (group->process == getpid() || !group->ops->queue))
        group->ops->destroy(group);
}

/* ---- handles ---- */

enum { AGREED = 24 };

typedef struct {
    const char *name;
    int64_t value;
} field;

/* What ranks must agree on besides their switches, each cause before what follows from it. */
static void list_agreed(const ubep_group *group, field fields[AGREED])
{
    const ub_group_layout *layout = &group->rank.layout;
    const ub_shape *shape = &layout->shape;
    const field all[AGREED] = {
        {"backend", group->ops->queue ? UBEP_BACKEND_CUDA : UBEP_BACKEND_HOST},
        {"ranks", shape->ranks},
        {"lanes (or max_sms)", shape->lanes},
        {"max_tokens", shape->max_tokens},
        {"hidden", shape->token_hidden},
        {"combine_hidden", shape->rows.hidden},
        {"shared_expert", shape->shared_expert},
        {"topk", shape->topk - shape->shared_expert},
        {"experts", shape->experts - shape->shared_expert},
        {"slots_per_rank", shape->slots_per_rank},
        {"dtype", shape->dtype},
        {"payload", shape->quantise},
        {"round_scales", shape->rounds_scales},
        {"row_bytes", shape->rows.row_bytes},
        {"scale_bytes", shape->scale_bytes},
        {"layout", layout->switches.output_layout + 1},
        {"alignment", shape->alignment},
        {"slot_capacity", shape->slot_capacity},
        {"result_rows", shape->result_rows},
        {"vector or atomic_bytes", shape->rows.atomic_bytes},
        {"stamp_period", shape->stamp_period & INT32_MAX},
        {"window_tokens (or max_window_bytes)", shape->window_tokens},
        {"layers", shape->layers},
        /* A handle has no room for more fields. */
        {"routes, elastic or max_window_bytes (which come to one number)",
         4 * shape->queue_tokens + 2 * group->has_routes + shape->is_elastic},
    };
    memcpy(fields, all, sizeof all);
}

typedef struct {
    uint64_t magic, placement_hash;
    ub_address address;
    int32_t rank, agreed[AGREED];
    int16_t window_bytes;             /* modulo INT16_MAX */
    int8_t switches[UB_SWITCH_COUNT]; /* their low bits */
} handle;

_Static_assert(sizeof(handle) <= sizeof(ubep_handle), "a handle must fit its public type");

static handle handle_of(const ubep_group *group)
{
    const ub_group_layout *layout = &group->rank.layout;
    handle made = {.magic = handle_magic,
                   .placement_hash = group->placement_hash,
                   .address = group->address,
                   .rank = group->rank.index,
                   .window_bytes = (int16_t)(layout->window_bytes % INT16_MAX)};
    field fields[AGREED];
    list_agreed(group, fields);
    for (int i = 0; i < AGREED; i++)
        made.agreed[i] = (int32_t)fields[i].value;
    for (int i = 0; i < UB_SWITCH_COUNT; i++)
        made.switches[i] = (int8_t)ub_public_switch(layout->switches, ub_switch_table + i);
    return made;
}

ubep_status ubep_export(const ubep_group *group, ubep_handle *out, ubep_error *error)
{
    ub_error cause;
    if (!ub_check_group(group, &cause) || !(out || ub_bad_input(&cause, "the handle is NULL")))
        return ub_answer(false, &cause, error);
    handle made = handle_of(group);
    *out = (ubep_handle){{0}};
    memcpy(out->bytes, &made, sizeof made);
    return UBEP_OK;
}

static bool check_agreement(const ubep_group *group, const handle *theirs, ub_error *error)
{
    static const char differ[] = "ranks differ in %s%s: rank %d has %d and rank %d has %d";
    handle ours = handle_of(group);
    field fields[AGREED];
    list_agreed(group, fields);
    for (int i = 0; i < AGREED; i++)
        if (ours.agreed[i] != theirs->agreed[i])
            return ub_bad_input(error, differ, "", fields[i].name, ours.rank, ours.agreed[i],
                                theirs->rank, theirs->agreed[i]);
    for (int i = 0; i < UB_SWITCH_COUNT; i++)
        if (ours.switches[i] != theirs->switches[i] && !ub_switch_table[i].may_differ)
            return ub_bad_input(error, differ, "protocol or ", ub_switch_table[i].name, ours.rank,
                                ours.switches[i], theirs->rank, theirs->switches[i]);
    return ours.window_bytes == theirs->window_bytes ||
           ub_bad_input(error, differ, "", "the library's version (its window's size)", ours.rank,
                        ours.window_bytes, theirs->rank, theirs->window_bytes);
}

static bool check_handle(const ubep_group *group, int peer, const handle *theirs, ub_error *error)
{
    int self = group->rank.index;
    if (theirs->magic != handle_magic)
        return ub_bad_input(error, "handle %d is not from ubep_export of ubep %s", peer,
                            UB_VERSION);
    if (!check_agreement(group, theirs, error))
        return false;
    if (theirs->rank != peer)
        return ub_bad_input(error,
                            "handle %d is that of rank %d; each rank needs its own number, "
                            "and handles go in that order",
                            peer, theirs->rank);
    if (theirs->placement_hash != group->placement_hash)
        return ub_bad_input(error, "ranks differ in placement: rank %d and rank %d", self, peer);
    if (peer == self && memcmp(&theirs->address, &group->address, sizeof group->address) != 0)
        return ub_bad_input(error, "handle %d is not this group's own", peer);
    return true;
}

/* In an elastic group, such a handle stands for a rank that is not there. */
static bool is_blank(const ubep_group *group, const ubep_handle *given, int peer)
{
    return group->rank.layout.shape.is_elastic && peer != group->rank.index &&
           memcmp(given, &(ubep_handle){{0}}, sizeof *given) == 0;
}

static uint64_t name_window(const handle *theirs)
{
    return ub_fnv64(UB_FNV64_START, &theirs->address, sizeof theirs->address);
}

/* Rounds may still need a member. But a rank that returns is broken, and may have missed that
 * others were excluded. */
static bool check_replacement(const ubep_group *group, int peer, const handle *theirs,
                              bool is_there, ub_error *error)
{
    if (!group->rank.layout.shape.is_elastic || group->is_disconnected || group->is_loopback)
        return ub_bad_input(error, "rank %d is connected already", group->rank.index);
    if (group->window_names[peer] == name_window(theirs))
        return true;
    if (group->rank.membership[peer] != UB_EXCLUDED && !group->broken)
        return ub_bad_input(error, "rank %d is still a member; exclude it before it is replaced",
                            peer);
    return !is_there || !group->ops->has_other_alive ||
           !group->ops->has_other_alive(group, peer, &theirs->address) ||
           ub_bad_input(error,
                        "the old group of rank %d still exists, and could write over its "
                        "replacement's rows; end its process, or destroy it",
                        peer);
}

static bool connect_all(ubep_group *group, const ubep_handle *handles, ub_error *error)
{
    if (!ub_check_group(group, error))
        return false;
    if (!handles)
        return ub_bad_input(error, "the handles are NULL");
    int ranks = group->rank.layout.shape.ranks;
    handle theirs;
    for (int peer = 0; peer < ranks; peer++) {
        memcpy(&theirs, handles[peer].bytes, sizeof theirs);
        if (!is_blank(group, handles + peer, peer) && !check_handle(group, peer, &theirs, error))
            return false;
    }
    for (int peer = 0; group->window && peer < ranks; peer++) {
        memcpy(&theirs, handles[peer].bytes, sizeof theirs);
        if (!check_replacement(group, peer, &theirs, !is_blank(group, handles + peer, peer), error))
            return false;
    }
    if (group->window && !ub_group_fetch_tables(group, error))
        return false;

    for (int peer = 0; peer < ranks; peer++) {
        memcpy(&theirs, handles[peer].bytes, sizeof theirs);
        bool is_there = !is_blank(group, handles + peer, peer);
        bool is_new = !group->window || group->is_absent[peer] ||
                      group->window_names[peer] != name_window(&theirs);
        uint8_t *membership = group->rank.membership + peer;
        if (group->window && !is_there && *membership != UB_EXCLUDED)
            continue; /* its window is still needed, to dismiss it */
        if (is_new)
            *membership = is_there && !group->window ? UB_MEMBER : UB_EXCLUDED;
        group->is_absent[peer] |= is_new;
        if (is_there && is_new && !group->ops->map_peer(group, peer, &theirs.address, error))
            return false;
        group->is_absent[peer] = !is_there;
        group->window_names[peer] = name_window(&theirs);
    }
    ub_group_refill_tables(group);
    return group->ops->attach(group, error);
}

ubep_status ubep_connect(ubep_group *group, const ubep_handle *handles, ubep_error *error)
{
    ub_error cause;
    return ub_answer(connect_all(group, handles, &cause), &cause, error);
}
