/* The CUDA kernels' PTX on the hostile memory. A workgroup is a block, and each of its lanes runs
 * one warp. Each block draws where its tables lie, and which of the kernels that could serve it
 * does. */
#include "tests/backends/subject_ptx.h"

#include <string.h>

#include "backends/hostile/hostile.h"
#include "backends/hostile/world.h"
#include "support/rng.h"
#include "tests/backends/subject.h"

enum { TIMEOUT_NS = 1000, ONE_BY_ONE_IN = 8, UNSPECIALISED_ONE_IN = 4 };

#define NAME(name, kernel) #name,
const char *const subject_kernel_names[UB_KERNELS] = {UB_CUDA_KERNELS(NAME)};
const ptx_kernel *subject_stand_ins[UB_KERNELS];
long subject_blocks[UB_KERNELS][2];
bool subject_injects_faults;

typedef struct {
    uint64_t watched_at, watched_end; /* of its own window: all that it has polled since it slept */
    bool is_parked;                   /* at the block's barrier */
} warp_state;

typedef struct {
    ub_cuda_home home;
    ub_cuda_report report;
    hostile_lane *first;
    ptx_grid *grid; /* of this block alone; NULL between launches */
    int running;
    bool has_joined; /* its lanes, at the barrier that they are passing */
    warp_state warps[UB_MOST_WARPS];
} hostile_block;

static hostile_block *blocks; /* [rank][workgroup] */

static hostile_lane *lane_of(const hostile_block *self, ptx_actor actor)
{
    return self->first + (size_t)actor.warp * (size_t)self->first->rank.layout.workgroups;
}

/* ---- memory ---- */

static uint64_t routing_bytes(const hostile_block *self)
{
    return UB_BUFFERS * self->home.rank.layout.routing.bytes;
}

/* All but the windows and the rank's routing state is taken on trust. */
static bool find(void *context, uint64_t address, ptx_range *range, ub_error *error)
{
    const hostile_block *self = context;
    const ub_group_layout *layout = &self->home.rank.layout;
    const ptx_range mediated[] = {
        {.base = (uintptr_t)self->home.windows,
         .bytes = (uint64_t)layout->shape.ranks * layout->window_bytes,
         .is_mediated = true},
        {.base = (uintptr_t)self->home.rank.routing,
         .bytes = routing_bytes(self),
         .is_mediated = true},
    };
    uint64_t low = 1, high = UINT64_MAX;
    for (const ptx_range *each = mediated; each < mediated + 2; each++) {
        uint64_t end = each->base + each->bytes;
        if (address >= each->base && address < end) {
            *range = *each;
            return true;
        }
        low = end <= address && end > low ? end : low;
        high = each->base > address && each->base < high ? each->base : high;
    }
    *range = (ptx_range){.base = low, .bytes = high - low};
    return address != 0 || ub_failed(error, "an access through a null pointer");
}

static bool access_directly(const ptx_access *access, char *bytes)
{
    memcpy(access->kind == PTX_READ ? access->data : bytes,
           access->kind == PTX_READ ? bytes : access->data, access->bytes);
    return true;
}

static bool access_window(hostile_lane *lane, warp_state *warp, const ptx_access *access,
                          ub_error *error)
{
    uint64_t offset = access->address - (uintptr_t)lane->home->group.windows;
    uint64_t at = offset % lane->rank.layout.window_bytes, end = at + access->bytes;
    int peer = (int)(offset / lane->rank.layout.window_bytes);
    hostile_kind kind = access->scope == PTX_WEAK          ? HOSTILE_PLAIN
                        : access->bytes > sizeof(uint64_t) ? HOSTILE_BLOCKS
                                                           : HOSTILE_WORDS;
    if (kind != HOSTILE_PLAIN && access->scope != PTX_SYS && peer != lane->rank.index)
        return ub_failed(error, "a strong access to a peer's window needs the scope of the system");
    if (access->kind == PTX_WRITE) {
        hostile_store(lane, kind, peer, at, access->data, access->bytes);
        return true;
    }
    hostile_load(lane, kind, peer, at, access->data, access->bytes);
    if (kind != HOSTILE_PLAIN && peer == lane->rank.index) {
        warp->watched_at = warp->watched_end && warp->watched_at < at ? warp->watched_at : at;
        warp->watched_end = warp->watched_end > end ? warp->watched_end : end;
    }
    return true;
}

static bool access_mediated(void *context, const ptx_access *access, ub_error *error)
{
    hostile_block *self = context;
    hostile_lane *lane = lane_of(self, access->actor);
    if (access->kind == PTX_UPDATE)
        return ub_failed(error, "the hostile memory has no atomics");
    /* A block has one address for the routing state, but each lane has its own stale copy. */
    uint64_t in_routing = access->address - (uintptr_t)self->home.rank.routing;
    if (in_routing < routing_bytes(self))
        return access_directly(access, lane->rank.routing + in_routing);
    /* The lanes' states lie in the window, but each is one lane's own. */
    char *state = (char *)(lane->rank.states + lane->index);
    uint64_t in_state = access->address - (uintptr_t)state;
    if (in_state < sizeof *lane->rank.states)
        return access_directly(access, state + in_state);
    return access_window(lane, self->warps + access->actor.warp, access, error);
}

/* A GPU has one rank. A fence of a block's scope orders nothing here. */
static void fence(void *context, ptx_actor actor, int order, ptx_scope scope)
{
    hostile_lane *lane = lane_of(context, actor);
    hostile_reach reach = scope == PTX_SYS ? HOSTILE_ALL_RANKS : HOSTILE_OWN_RANK;
    if (scope >= PTX_GPU && order & PTX_ACQUIRE)
        hostile_fence_acquire(lane, reach);
    if (scope >= PTX_GPU && order & PTX_RELEASE)
        hostile_fence_release(lane, reach);
}

static void arrive(void *context, ptx_actor actor, int barrier)
{
    (void)actor, (void)barrier;
    ((hostile_block *)context)->has_joined = false;
}

static void pass(void *context, ptx_actor actor, int barrier)
{
    hostile_block *self = context;
    hostile_lane *lane = lane_of(self, actor);
    (void)barrier;
    if (!self->has_joined)
        hostile_join_workgroup(lane);
    self->has_joined = true;
    if (self->warps[actor.warp].is_parked)
        hostile_wake(lane->world, lane->task, ub_rng_below(&lane->world->rng, 4));
    self->warps[actor.warp].is_parked = false;
}

/* Time stands still until nothing is left that could end a wait. */
static uint64_t now_ns(void *context, ptx_actor actor)
{
    const hostile_lane *lane = lane_of(context, actor);
    return lane->home->gave_up ? (uint64_t)lane->looked_from + 1 : 1;
}

/* ---- blocks ---- */

/* Half the time all is in shared memory. Else the scratch is not, or the tables, or neither. */
static ub_cuda_grid draw_grid(const ub_group_layout *layout, uint64_t *rng)
{
    ub_cuda_grid whole = ub_cuda_grid_for(layout, UINT32_MAX);
    const uint64_t less[] = {whole.shared_bytes - 1, whole.shared_bytes - whole.table_bytes, 0};
    return ub_rng_below(rng, 2) ? whole : ub_cuda_grid_for(layout, less[ub_rng_below(rng, 3)]);
}

static ub_cuda_kernel draw_kernel(const ub_cuda_job *job, uint64_t *rng)
{
    if (job->calls->kind >= UB_CALL_PLACE)
        return UB_KERNEL_TOKEN;
    if (!job->layout.by_token)
        return UB_KERNEL_PAPER;
    if (job->grid.far_bytes || !ub_has_common_path(&job->layout) ||
        ub_rng_below(rng, UNSPECIALISED_ONE_IN) == 0)
        return UB_KERNEL_TOKEN;
    return job->calls->first_step < UB_COMBINE_SEND ? UB_KERNEL_DISPATCH : UB_KERNEL_COMBINE;
}

static void free_block(hostile_block *self)
{
    if (self->grid)
        ptx_free(self->grid);
    free(self->home.far_memory);
    *self = (hostile_block){0};
}

/* A block with fewer lanes than the others has a warp that must leave at once. */
static bool dismiss(ptx_warp *warp, ub_error *error)
{
    ptx_event event;
    do
        event = ptx_advance(warp, error);
    while (event == PTX_RAN);
    return event == PTX_ENDED ||
           (event != PTX_FAULTED && ub_failed(error, "a warp that is no lane takes part"));
}

static bool start_block(hostile_block *self, hostile_lane *lane, const ub_call *call,
                        ub_error *error)
{
    static const ptx_memory memory = {find, now_ns, access_mediated, fence, arrive, pass};
    const ubep_group *group = &lane->home->group;
    uint64_t *rng = &lane->world->rng;
    ub_cuda_job job = {.layout = group->rank.layout,
                       .grid = draw_grid(&group->rank.layout, rng),
                       .first_window = group->window,
                       .posted = 1,
                       .homes = {&self->home},
                       .calls = {*call}};
    ub_cuda_kernel kernel = draw_kernel(&job, rng);
    subject_blocks[kernel][job.grid.table_is_near]++;

    uint64_t far_bytes = job.grid.far_bytes + UB_LINE_BYTES;
    char *far_memory = aligned_alloc(UB_LINE_BYTES, far_bytes);
    hostile_need_memory(lane->world, far_memory);
    job.grid.far_bytes = 0; /* each block is given its own */
    *self = (hostile_block){
        .home = {.rank = group->rank,
                 .windows = group->windows,
                 .window_stride = group->window_stride,
                 .far_memory = memset(far_memory, ub_rng_below(rng, 256), far_bytes),
                 .peer_wait_ns = (uint64_t *)group->peer_wait_ns,
                 .report = &self->report,
                 .timeout_ns = TIMEOUT_NS,
                 /* Each block has a home of its own, so it could not see the others fail. */
                 .failed_lanes = (uint64_t)group->rank.layout.shape.lanes},
        .first = lane->home->lanes + lane->place.workgroup,
        .running = lane->place.members,
    };
    ptx_launch launch = {
        .kernel = subject_stand_ins[kernel] ? subject_stand_ins[kernel]
                                            : compiled_kernel(subject_kernel_names[kernel], error),
        .grid_blocks = job.grid.blocks,
        .first_block = lane->place.workgroup,
        .blocks = 1,
        .threads = job.grid.warps * UB_WARP,
        .shared_bytes = (uint32_t)job.grid.shared_bytes,
        .order = ub_rng_below(rng, ONE_BY_ONE_IN) ? PTX_IN_HALVES : PTX_ONE_BY_ONE,
        .seed = *rng,
        .memory = &memory,
        .context = self,
    };
    if (!launch.kernel)
        return false;
    ptx_set_arguments(&launch, (void *[]){&job});
    self->grid = ptx_start(&launch, error);
    return self->grid && (self->running == job.grid.warps ||
                          dismiss(ptx_warp_of(self->grid, self->running), error));
}

/* A warp that sees the same twice sleeps until a store comes to what it polls. */
static bool run_to_end(hostile_block *self, hostile_lane *lane, ub_error *error)
{
    warp_state *warp = self->warps + lane->place.member;
    for (;;) {
        ptx_event event = ptx_advance(ptx_warp_of(self->grid, lane->place.member), error);
        if (event == PTX_ENDED || event == PTX_FAULTED)
            return event == PTX_ENDED;
        if (event == PTX_BLOCKED) {
            warp->is_parked = true;
            hostile_park(lane->world);
            hostile_maybe_stall(lane);
        }
        if (event == PTX_SPINS && !hostile_wait(lane, lane->rank.index, warp->watched_at,
                                                warp->watched_end - warp->watched_at))
            lane->looked_from += (int64_t)10 * TIMEOUT_NS;
        if (event == PTX_SPINS || event == PTX_SLEEPS)
            warp->watched_at = warp->watched_end = 0;
    }
}

static void run_warp(hostile_lane *lane, const ub_call *call)
{
    hostile_block *self = blocks + (size_t)lane->rank.index * (size_t)lane->rank.layout.workgroups +
                          lane->place.workgroup;
    ub_error error;
    /* The kernel need not write back a state in which it has only forgotten a fault. */
    lane->rank.states[lane->index].fault.kind = UB_FAULT_NONE;
    if (!(self->grid || start_block(self, lane, call, &error)) || !run_to_end(self, lane, &error)) {
        *lane->world->error = error;
        lane->world->failed = true;
        hostile_park(lane->world);
    }
    if (--self->running > 0)
        return;
    if (self->report.broken) /* the hostile back end looks for the cause in the lanes' states */
        lane->rank.states[self->first->index].fault = self->report.state.fault;
    free_block(self);
}

int subject_variant(int variant, ubep_config *config)
{
    (void)config;
    return variant % 2 ? 16 : 8;
}

bool subject_run(int variant, const ub_design *design, ub_program *program, void *context,
                 ub_error *error)
{
    ub_hostile_options options = {.kernel = run_warp,
                                  .seed = (uint64_t)variant,
                                  .atomic_bytes = design->layout.shape.rows.atomic_bytes,
                                  .injects_faults = subject_injects_faults};
    size_t count = (size_t)design->layout.shape.ranks * (size_t)design->layout.workgroups;
    ub_mapping memory;
    if (!ub_map(&memory, count, sizeof *blocks, UB_PRIVATE, "the blocks", error))
        return false;
    blocks = (hostile_block *)memory.base;
    bool ok = ub_hostile_run(&options, design, program, context, error);
    for (size_t i = 0; i < count; i++)
        free_block(blocks + i);
    ub_unmap(&memory);
    return ok;
}
