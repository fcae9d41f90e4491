/* Checked rounds on the ranks of one station. */
#include <pthread.h>
#include <stdlib.h>

#include "experiments/cuda_team.h"
#include "experiments/gpu/contestants.h"

typedef struct member member;
typedef bool chore(member *self);

struct member {
    ub_player player;
    ub_cuda_device device;
    ub_exercise exercise;
    const ub_reference *reference;
    chore *chore;
    pthread_t thread;
    bool has_thread, ok;
    ub_error error;
};

typedef struct {
    ub_contestant *contestant;
    const ub_station *station;
    ub_reference reference;
    member *members;
    ub_exercise *staged;
} play;

static bool make_inputs(member *self)
{
    ub_exercise_begin(&self->exercise, self->reference);
    return ub_exercise_find_results(&self->exercise, &self->error);
}

static bool check_rows_and_run_experts(member *self)
{
    return ub_exercise_check_rows(&self->exercise, &self->error) &&
           ub_exercise_run_experts(&self->exercise, &self->error);
}

static bool check_sums(member *self)
{
    return ub_exercise_check_sums(&self->exercise, &self->error);
}

static void *do_chore(void *argument)
{
    member *self = argument;
    self->ok = self->chore(self);
    return NULL;
}

/* The reference takes a thousand times as long as the GPU, so each rank gets a thread for it. */
static bool on_each(const play *self, chore *what, ub_error *error)
{
    member *end = self->members + self->station->ranks;
    for (member *each = self->members; each < end; each++) {
        each->chore = what;
        each->has_thread = each + 1 < end && !pthread_create(&each->thread, NULL, do_chore, each);
        if (!each->has_thread)
            do_chore(each);
    }
    bool ok = true;
    for (member *each = self->members; each < end; each++) {
        if (each->has_thread)
            pthread_join(each->thread, NULL);
        if (ok && !each->ok)
            *error = each->error;
        ok = ok && each->ok;
    }
    return ok;
}

static bool call(const play *self, int step, int operation, bool in_earnest, ub_error *error)
{
    ub_contestant *it = self->contestant;
    int send = operation == UB_DISPATCH ? UB_DISPATCH_SEND : UB_COMBINE_SEND;
    bool ok = true;
    for (int i = 0; ok && i < self->station->ranks; i++)
        ok = ub_exercise_stage_in(&self->members[i].exercise, send, self->staged + i, error);
    ok = ok && (!it->before || it->before(it, operation, error)) &&
         ub_station_time(self->station, it->call, it, step, operation, error) &&
         (!it->after || it->after(it, operation, error));
    for (int i = 0; ok && in_earnest && i < self->station->ranks; i++)
        ok = ub_exercise_stage_out(&self->members[i].exercise, send + 1, error);
    return ok;
}

/* Every batch with other bytes, and both buffers, so that no timed call loads a kernel or makes one
 * of NCCL's connections. */
static bool rehearse(play *self, ub_error *error)
{
    const ub_sheet *sheet = self->station->sheet;
    for (int round = 0; round < sheet->steps || round < UB_BUFFERS; round++) {
        int step = round % sheet->steps;
        self->reference = ub_sheet_reference(sheet, step);
        self->reference.seed = ~self->reference.seed;
        if (!on_each(self, make_inputs, error) || !call(self, step, UB_DISPATCH, false, error) ||
            !call(self, step, UB_COMBINE, false, error))
            return false;
    }
    return true;
}

static bool play_round(play *self, int step, ub_error *error)
{
    const ub_station *station = self->station;
    self->reference = ub_sheet_reference(station->sheet, step);
    if (on_each(self, make_inputs, error) && call(self, step, UB_DISPATCH, true, error) &&
        on_each(self, check_rows_and_run_experts, error) &&
        ub_peers_share_deliveries(&station->peers, step, error) &&
        call(self, step, UB_COMBINE, true, error) && on_each(self, check_sums, error))
        return true;
    ub_error_prefix(error, "step %d", station->sheet->first_step + step);
    return false;
}

static bool open_member(play *self, int index, ub_error *error)
{
    member *each = self->members + index;
    ubep_group **groups = self->contestant->groups;
    each->reference = &self->reference;
    each->player = (ub_player){.group = groups ? groups[index] : NULL,
                               .rank = self->station->peers.rank + index};
    ub_cuda_device_init(&each->device, &self->station->gpu, &each->player);
    if (groups)
        return ub_exercise_open(&each->exercise, &each->player, error);
    return ub_exercise_open_bare(&each->exercise, &self->station->sheet->plan, each->player.rank,
                                 error) &&
           ub_exercise_open_twin(&each->exercise, &each->player, error);
}

bool ub_contestant_play(ub_contestant *contestant, ub_error *error)
{
    const ub_station *station = contestant->station;
    play self = {.contestant = contestant,
                 .station = station,
                 .members = calloc((size_t)station->ranks, sizeof(member)),
                 .staged = calloc((size_t)station->ranks, sizeof(ub_exercise))};
    contestant->staged = self.staged;
    bool ok = (self.members && self.staged) || ub_failed(error, "out of memory");
    for (int i = 0; ok && i < station->ranks; i++)
        ok = open_member(&self, i, error);
    ok = ok && rehearse(&self, error);
    for (int step = 0; ok && step < station->sheet->steps; step++)
        ok = play_round(&self, step, error);
    for (int i = 0; ok && i < station->ranks; i++)
        ub_exercise_close(&self.members[i].exercise);
    contestant->staged = NULL;
    free(self.staged);
    free(self.members);
    return ok;
}
