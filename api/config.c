/* From a caller's config to its group's layout. */
#include <math.h>
#include <string.h>

#include "api/api.h"
#include "core/cap.h"
#include "core/presets.h"

enum { MOST = 1 << 24 };

static bool check_fields(const ubep_config *c, ub_error *error)
{
    bool opaque = c->payload == UBEP_PAYLOAD_OPAQUE, fp8 = c->payload == UBEP_PAYLOAD_FP8;
    const struct {
        const char *name;
        int64_t value, least, most;
    } fields[] = {
        {"backend", c->backend, 0, UBEP_BACKEND_CUDA},
        {"ranks", c->ranks, 1, MOST},
        {"rank", c->rank, 0, (int64_t)c->ranks - 1},
        {"lanes", c->lanes, 0, MOST},
        {"timeout_ms", c->timeout_ms, 0, INT32_MAX},
        {"max_tokens", c->max_tokens, 1, INT32_MAX},
        {"hidden", c->hidden, 1, MOST},
        {"combine_hidden", c->combine_hidden, 0, MOST},
        {"shared_expert", c->shared_expert, 0, 1},
        {"topk", c->topk, 1, (int64_t)UB_MAX_TOPK - c->shared_expert},
        {"experts", c->experts, 1, MOST},
        {"slots_per_rank", c->slots_per_rank, 0, MOST},
        {"dtype", c->dtype, 0, UBEP_FP16},
        {"payload", c->payload, 0, UBEP_PAYLOAD_MXFP8},
        {opaque ? "row_bytes" : "row_bytes, as the payload is not opaque,", c->row_bytes, opaque,
         opaque ? MOST : 0},
        {opaque ? "scale_bytes" : "scale_bytes, as the payload is not opaque,", c->scale_bytes, 0,
         opaque ? MOST : 0},
        {"alignment", c->alignment, 0, MOST},
        {"slot_capacity", c->slot_capacity, 0, INT32_MAX},
        {"result_rows", c->result_rows, UBEP_WORST_CASE, INT32_MAX},
        {"stamp_period", c->stamp_period, 0, INT32_MAX},
        {"reserved", c->reserved, 0, 0},
        {"unused", c->unused, 0, 0},
        {"max_sms", c->max_sms, 0, MOST},
        {"sharing", c->sharing, 0, UBEP_SHARING_IPC},
        {"allow_pcie", c->allow_pcie, 0, 1},
        {"rows_in_window", c->rows_in_window, 0, 1},
        {fp8 ? "round_scales" : "round_scales, as the payload is not fp8,", c->round_scales, 0,
         fp8},
        {"max_window_bytes", c->max_window_bytes, UBEP_UNBOUNDED, INT64_MAX},
        {"window_tokens", c->window_tokens, 0, c->max_tokens},
        {"routes", c->routes, 0, 1},
        {"elastic", c->elastic, 0, 1},
        {"layers", c->layers, 0, MOST},
    };
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        if (!ub_check_range(fields[i].name, fields[i].value, fields[i].least, fields[i].most,
                            error))
            return false;
    return true;
}

/* The public values are ours plus one, so that zero is UB_UNSET. A number of lanes is itself, but
 * that 0 and -1 change places. */
static int translate(const ub_switch *which, int value, int step)
{
    return which->values ? value + step : value == 0 ? -1 : value == -1 ? 0 : value;
}

int32_t ub_public_switch(ub_switches switches, const ub_switch *which)
{
    return translate(which, ub_switch_value(switches, which), 1);
}

void ub_config_choose(ubep_config *config, ub_switches chosen)
{
    for (const ub_switch *each = ub_switch_table; each < ub_switch_table + UB_SWITCH_COUNT; each++)
        *(int32_t *)((char *)config + each->config_at) = ub_public_switch(chosen, each);
}

static bool read_switches(const ubep_config *config, ub_switches *chosen, ub_error *error)
{
    for (const ub_switch *each = ub_switch_table; each < ub_switch_table + UB_SWITCH_COUNT;
         each++) {
        int32_t given = *(const int32_t *)((const char *)config + each->config_at);
        if (!ub_check_range(each->name, given, each->values ? 0 : UBEP_COUNT_LANES_AUTO,
                            each->values ? ub_switch_value_count(each) : MOST, error))
            return false;
        *ub_switch_in(chosen, each) = translate(each, given, -1);
    }
    return true;
}

const char *ubep_switch_name(int32_t index)
{
    return index >= 0 && index < UB_SWITCH_COUNT ? ub_switch_table[index].name : NULL;
}

const char *ubep_switch_value_name(int32_t index, int32_t value)
{
    if (!ubep_switch_name(index) || value < 1 ||
        value > ub_switch_value_count(ub_switch_table + index))
        return NULL;
    return ub_switch_table[index].values[value - 1];
}

static ub_shape shape_of(const ubep_config *c, int atomic_bytes)
{
    uint32_t hidden = (uint32_t)c->hidden, groups = (hidden + UB_FP8_GROUP - 1) / UB_FP8_GROUP;
    const struct {
        int quantise;
        uint32_t row_bytes, scale_bytes;
    } payloads[] = {
        [UBEP_PAYLOAD_PLAIN] = {UB_AS_IT_IS, 2 * hidden, 0},
        [UBEP_PAYLOAD_FP8] = {UB_TO_FP8, hidden, groups * (uint32_t)sizeof(float)},
        [UBEP_PAYLOAD_INT8] = {UB_TO_INT8, hidden, sizeof(float)},
        [UBEP_PAYLOAD_OPAQUE] = {UB_AS_IT_IS, (uint32_t)c->row_bytes, (uint32_t)c->scale_bytes},
        [UBEP_PAYLOAD_NVFP4] = {UB_TO_NVFP4, (hidden + 1) / 2,
                                (hidden + UB_NVFP4_GROUP - 1) / UB_NVFP4_GROUP},
        [UBEP_PAYLOAD_MXFP8] = {UB_TO_MXFP8, hidden,
                                (hidden + UB_MXFP8_GROUP - 1) / UB_MXFP8_GROUP},
    };
    int experts = c->experts + c->shared_expert;
    return (ub_shape){
        .ranks = c->ranks,
        .lanes = c->lanes ? c->lanes : 1,
        .max_tokens = c->max_tokens,
        .topk = c->topk + c->shared_expert,
        .experts = experts,
        /* By default every rank has a copy of the shared expert. */
        .slots_per_rank = c->slots_per_rank
                              ? c->slots_per_rank
                              : (c->experts + c->ranks - 1) / c->ranks + c->shared_expert,
        .rows = {payloads[c->payload].row_bytes,
                 c->combine_hidden ? (uint32_t)c->combine_hidden : hidden, (uint32_t)atomic_bytes},
        .stamp_period = (uint32_t)c->stamp_period,
        .result_rows = (uint32_t)c->result_rows, /* UBEP_WORST_CASE is more than any layout keeps */
        .rows_in_window = c->rows_in_window,
        .dtype = c->dtype == UBEP_FP16 ? UB_FP16 : UB_BF16,
        .token_hidden = hidden,
        .quantise = payloads[c->payload].quantise,
        .rounds_scales = c->round_scales,
        .scale_bytes = payloads[c->payload].scale_bytes,
        .shared_expert = c->shared_expert,
        .alignment = (uint32_t)c->alignment,
        .slot_capacity = (uint32_t)c->slot_capacity,
        .window_tokens = (int)c->window_tokens,
        .layers = c->layers,
        .is_elastic = c->elastic,
    };
}

static bool read_topology(ub_design *design, ub_costs *costs, ub_error *error)
{
    ubep_topology given;
    if (!design->config.topology)
        return true;
    if (!UB_READ(ubep_topology, &given, design->config.topology, error) ||
        !ub_check_range("in_flight", given.in_flight, 0, INT32_MAX, error) ||
        !ub_check_range("rank_in_flight", given.rank_in_flight, 0, INT32_MAX, error))
        return false;
    const double figures[] = {given.lane_gb_per_s, given.latency_ns, given.poll_ns, given.entry_ns};
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        if (!isfinite(figures[i]) || figures[i] < 0)
            return ub_bad_input(error,
                                "a topology's costs must be finite and not negative, but one "
                                "is %g",
                                figures[i]);
    design->hop_classes = given.hop_classes;
    if (given.lane_gb_per_s > 0)
        *costs = (ub_costs){given.lane_gb_per_s, given.latency_ns, (int)given.in_flight,
                            given.poll_ns,       given.entry_ns,   (int)given.rank_in_flight};
    return true;
}

/* The other presets stand for libraries that do not stream, and by default they stay as those are.
 */
static ub_cap cap_of(const ubep_config *config, const char *protocol)
{
    bool is_default = config->max_window_bytes == 0 && strcmp(protocol, "auto") == 0;
    uint64_t bytes = config->max_window_bytes > 0 ? (uint64_t)config->max_window_bytes : UINT64_MAX;
    return (ub_cap){is_default ? ub_default_cap_bytes : bytes, is_default, config->routes};
}

/* Rows become tags, and their true sizes nominal. A quantised tag has as many channels as fill it.
 */
static void shorten_rows(ub_shape *shape, ubep_config config, ub_row_sizes tags)
{
    shape->nominal = shape->rows;
    shape->nominal_scale_bytes = shape->scale_bytes;
    shape->rows = tags;
    shape->token_hidden = tags.hidden;
    if (shape->quantise == UB_AS_IT_IS)
        return;
    shape->token_hidden = tags.row_bytes * (shape->quantise == UB_TO_NVFP4 ? 2 : 1);
    config.hidden = (int32_t)shape->token_hidden;
    shape->scale_bytes = shape_of(&config, 0).scale_bytes;
}

bool ub_design_make(ub_design *design, const ubep_config *config, ub_abilities abilities,
                    const ub_costs *costs, const ub_row_sizes *tags, ub_error *error)
{
    *design = (ub_design){.config = *config};
    ub_costs known = *costs;
    ub_switches chosen;
    if (!check_fields(config, error) || !read_switches(config, &chosen, error) ||
        !read_topology(design, &known, error))
        return false;
    ub_shape shape = shape_of(config, abilities.atomic_bytes);
    shape.workgroup_lanes = abilities.workgroup_lanes;
    const char *protocol = config->protocol ? config->protocol : "auto";
    ub_switches switches;
    if (!ub_switches_resolve(&switches, protocol, chosen, ub_setting_of(&shape, &known), error) ||
        !ub_fit_under_cap(&shape, switches, &known, cap_of(config, protocol), error))
        return false;
    if (tags)
        shorten_rows(&shape, *config, *tags);
    return ub_group_layout_make(&design->layout, &shape, switches, &known, error);
}
