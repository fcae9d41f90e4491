#include "experiments/replay/replay.h"

#include <math.h>
#include <stdlib.h>

#include "experiments/cluster/sweep.h"
#include "support/hash.h"

enum { MAX_CALLS = 10000000 };

enum { STEPS_AROUND_A_DEATH = 4 };

/* One group must live through all steps up to a death, and through those after it. */
static int steps_per_task(const ub_replay *replay)
{
    return replay->faults.serves_on || replay->options.faults.die_at
               ? replay->workload.steps
               : replay->machine.backend->steps_per_group;
}

static int tasks_per_layer(const ub_replay *replay)
{
    int most = steps_per_task(replay);
    return (replay->workload.steps + most - 1) / most;
}

typedef struct {
    int protocol, first_call;
    ub_batches batches;
} task_plan;

static int tasks_per_protocol(const ub_replay *replay)
{
    return replay->workload.layer_count * tasks_per_layer(replay);
}

/* The `turn`th task of a protocol. Turns go by layer, then step. */
static task_plan plan_turn(const ub_replay *replay, int protocol, int turn)
{
    const ub_workload *workload = &replay->workload;
    int per_layer = tasks_per_layer(replay), most = steps_per_task(replay);
    int layer = turn / per_layer, step = turn % per_layer * most;
    return (task_plan){
        .protocol = protocol,
        .first_call = protocol * replay->calls + layer * workload->steps + step,
        .batches = {.machine = &replay->machine,
                    .workload = workload,
                    .design = &replay->protocols[protocol].design,
                    .implementation = replay->protocols[protocol].implementation,
                    .layer = workload->layers[layer],
                    .first_step = step,
                    .steps = workload->steps - step < most ? workload->steps - step : most,
                    .seed = replay->options.workload.seed},
    };
}

ub_batches ub_replay_one_call(const ub_replay *replay, int protocol, int layer, int step)
{
    ub_batches batches = plan_turn(replay, protocol, 0).batches;
    batches.layer = layer;
    batches.first_step = step;
    batches.steps = 1;
    if (replay->has_faults) {
        batches.machine = &replay->faulty;
        batches.faults = &replay->faults;
    }
    return batches;
}

/* A replay finishes one protocol at a time. In a benchmark they take turns, so that the machine's
 * moods fall on all alike. */
static task_plan plan_task(const ub_replay *replay, int task)
{
    int protocols = replay->protocol_count, turns = tasks_per_protocol(replay);
    return replay->options.is_benchmark ? plan_turn(replay, task % protocols, task / protocols)
                                        : plan_turn(replay, task / turns, task % turns);
}

/* Only a --jobs that is not granted gets a note, so that by default the output is the same on every
 * machine. */
static void choose_jobs(ub_replay *replay, double available_bytes)
{
    int asked = replay->options.jobs;
    if (!replay->machine.backend->is_simulated) {
        replay->jobs = 1;
        return;
    }
    replay->jobs = ub_jobs_for(asked, replay->job_bytes, available_bytes);
    if (replay->jobs < asked)
        ub_note(&replay->notes, "Memory allows only %d jobs at once.", replay->jobs);
}

/* Before any file is written, since each task's routing decides what it needs. */
static bool fit_in_address_space(const ub_replay *replay, ub_error *error)
{
    for (int task = 0; task < replay->protocol_count * tasks_per_protocol(replay); task++) {
        task_plan plan = plan_task(replay, task);
        plan.batches.faults = replay->has_faults ? &replay->faults : NULL;
        if (replay->faults.serves_on)
            plan.batches.design = &replay->protocols[plan.protocol].elastic;
        if (!ub_batches_check_address_space(&plan.batches, error))
            return false;
    }
    return true;
}

bool ub_replay_fit_in_memory(ub_replay *replay, ub_error *error)
{
    const double gib = 1 << 30;
    double needed = 0, available = ub_available_bytes();
    for (int i = 0; i < replay->protocol_count; i++) {
        task_plan first = plan_turn(replay, i, 0);
        if (replay->faults.serves_on)
            first.batches.design = &replay->protocols[i].elastic;
        needed = fmax(needed, ub_batches_memory_bytes(&first.batches));
    }
    double results = (double)replay->calls * replay->protocol_count * sizeof(ub_round_result);
    bool could_tag =
        replay->machine.backend->is_simulated && replay->machine.payload == UB_PAYLOAD_FULL;
    if (needed + results > available)
        return ub_bad_input(error,
                            "this job needs about %.1f GiB of memory, and %.1f GiB is available; "
                            "use %sfewer tokens or fewer ranks",
                            (needed + results) / gib, available / gib,
                            could_tag ? "--payload tagged, " : "");
    replay->job_bytes = needed;
    choose_jobs(replay, available - results);
    return fit_in_address_space(replay, error);
}

static bool open_faults(ub_replay *replay, ub_error *error)
{
    const ub_replay_options *options = &replay->options;
    const ub_machine *machine = &replay->machine;
    bool simulated = machine->backend->is_simulated;
    if (options->is_benchmark)
        return ub_bad_input(error, "bench takes no faults; use 'ubep replay --backend host'");
    if (!ub_faults_parse(&replay->faults, &options->faults, simulated ? &machine->system : NULL,
                         machine->ranks, error) ||
        !ub_machine_open_faulty(&replay->faulty, machine, &replay->faults.slowdowns,
                                options->machine.timeout_s, error))
        return false;
    int timeout_s = replay->faulty.timeout_ms / 1000;
    if (ub_faults_latest_us(&replay->faults) >= 1e6 * timeout_s)
        return ub_bad_input(error,
                            "--late reaches the timeout of %d s, so the rank would be taken for "
                            "dead; raise --timeout, or use --dead-rank",
                            timeout_s);
    if (replay->faults.death_ns && !machine->ops->kill)
        return ub_bad_input(error, "on %s a rank can die only between calls; give --die-at STEP",
                            machine->backend->place);
    if (ub_has_dead_rank(replay) && !options->machine.timeout_s)
        ub_note(&replay->notes, "No --timeout: each protocol waits %d %s seconds for a dead rank.",
                timeout_s, simulated ? "simulated" : "real");
    return true;
}

/* For generated routing with no --steps. 0 leaves it to the workload. */
static int steps_around_death(const ub_replay *replay)
{
    if (replay->options.faults.die_at)
        return replay->faults.death_step + 2;
    return replay->faults.serves_on ? STEPS_AROUND_A_DEATH : 0;
}

/* Survivors may finish a round in which a rank dies, and then notice only in the next. */
static bool settle_death(ub_replay *replay, ub_error *error)
{
    ub_faults *faults = &replay->faults;
    int steps = replay->workload.steps;
    if (faults->death_step == UB_UNSET) {
        faults->death_step = steps / 2;
        ub_assume(&replay->notes, "No --die-at: the ranks die before step %d.", steps / 2);
    }
    int needed = faults->death_step + (faults->death_ns ? 2 : 1);
    return steps >= needed ||
           ub_bad_input(error, "--die-at %.100s needs --steps %d or more, and there %s %d",
                        replay->options.faults.die_at, needed, steps == 1 ? "is" : "are", steps);
}

bool ub_replay_settle(ub_replay *replay, const ub_replay_options *options, ub_error *error)
{
    *replay = (ub_replay){.options = *options, .dtype = options->dtype};
    ub_notes *notes = &replay->notes;
    ub_machine_options machine = options->machine;
    machine.has_faults = replay->has_faults = ub_faults_are_given(&options->faults);
    if (!ub_machine_open(&replay->machine, &machine, notes, error) ||
        (replay->has_faults && !open_faults(replay, error)))
        return false;
    ub_workload_options workload = options->workload;
    workload.ranks = replay->machine.ranks;
    workload.hops = ub_hops_of(&replay->machine.system, workload.ranks);
    if (options->is_benchmark && workload.batches == UB_BATCHES_RECORDED)
        return ub_bad_input(error, "bench reports rates for full batches; to time recorded ones, "
                                   "use 'ubep replay --backend host'");
    if (options->is_benchmark)
        workload.batches = UB_BATCHES_FULL;
    if (!workload.steps && !workload.trace)
        workload.steps = steps_around_death(replay);
    if (replay->dtype == UB_UNSET) {
        replay->dtype = UB_DTYPE_BF16;
        ub_assume(notes, "No --dtype: dispatch sends bf16.");
    }
    if (options->jobs > 1 && !replay->machine.backend->is_simulated)
        ub_note(notes, "--jobs has no effect on %s: calls run one at a time, to be timed.",
                replay->machine.backend->place);
    if (!replay->machine.providers->open_workload(&replay->workload, &workload, notes, error) ||
        !settle_death(replay, error))
        return false;

    int64_t calls = (int64_t)replay->workload.layer_count * replay->workload.steps;
    if (calls > MAX_CALLS)
        return ub_bad_input(error, "--layers and --steps make %lld calls; the most is %d",
                            (long long)calls, MAX_CALLS);
    replay->calls = (int)calls;
    return ub_replay_add_protocols(replay, error);
}

bool ub_replay_open(ub_replay *replay, const ub_replay_options *options, ub_error *error)
{
    return ub_replay_settle(replay, options, error) && ub_replay_fit_in_memory(replay, error);
}

void ub_replay_close(ub_replay *replay)
{
    if (replay->machine.providers)
        replay->machine.providers->close_workload(&replay->workload);
    ub_machine_close(&replay->faulty);
    ub_machine_close(&replay->machine);
    ub_notes_free(&replay->notes);
    free(replay->saved);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Returns the call's time. */
static double add_share(ub_summary *summary, ub_measure measure, double share)
{
    summary->mean += share * measure.time_us;
    summary->floor_us += share * measure.floor_us;
    summary->longest_send_us += share * measure.longest_send_us;
    for (int phase = 0; phase < UB_PHASES; phase++)
        summary->phase_us[phase] += share * measure.phase_us[phase];
    return measure.time_us;
}

static ub_measure measure_of(const ub_round_result *round, int operation, bool healthy)
{
    return healthy ? (ub_measure){.time_us = round->healthy_us[operation]}
                   : round->operations[operation];
}

static double percentile(const double *sorted, size_t count, int percent)
{
    return ub_has_percentile((int)count, percent) ? sorted[((size_t)percent * count - 1) / 100]
                                                  : NAN;
}

static bool summarise(ub_protocol_result *protocol, const ub_round_result *rounds, bool healthy,
                      ub_error *error)
{
    size_t count = (size_t)protocol->calls;
    double *times = malloc(count * sizeof *times), share = 1 / (double)count;
    if (!times)
        return ub_failed(error, "out of memory");
    for (int operation = 0; operation <= UB_OPERATIONS; operation++) {
        ub_summary *summary = (healthy ? protocol->healthy : protocol->operations) + operation;
        for (size_t i = 0; i < count; i++) {
            times[i] = 0;
            for (int part = 0; part < UB_OPERATIONS; part++)
                if (operation == part || operation == UB_OPERATIONS)
                    times[i] += add_share(summary, measure_of(rounds + i, part, healthy), share);
        }
        qsort(times, count, sizeof *times, by_value);
        summary->p50 = percentile(times, count, 50);
        summary->p99 = percentile(times, count, 99);
        summary->max = times[count - 1];
    }
    free(times);
    return true;
}

static void summarise_stages(ub_protocol_result *protocol, const ub_round_result *rounds)
{
    ub_stage_times *stages = protocol->serving.stages;
    const ub_round_result *end = rounds + protocol->calls;
    for (const ub_round_result *round = rounds; round < end; round++)
        stages[round->stage].rounds++;
    for (const ub_round_result *round = rounds; round < end; round++)
        for (int operation = 0; operation < UB_OPERATIONS; operation++) {
            ub_stage_times *stage = stages + round->stage;
            double share_us = round->operations[operation].time_us / stage->rounds;
            double plain_us = round->healthy_us[operation] / stage->rounds;
            stage->mean_us[operation] += share_us;
            stage->mean_us[UB_OPERATIONS] += share_us;
            stage->plain_us[operation] += plain_us;
            stage->plain_us[UB_OPERATIONS] += plain_us;
        }
}

static void add_layer(ub_serving *serving, const ub_recovery *layer)
{
    if (ub_pause_us(layer) > ub_pause_us(&serving->longest))
        serving->longest = *layer;
    serving->lost_experts += layer->lost_experts;
    serving->tokens += layer->tokens;
    serving->lost_tokens += layer->lost_tokens;
}

static bool conclude(const ub_replay *replay, ub_protocol_result *protocol,
                     const ub_round_result *rounds, ub_error *error)
{
    if (replay->faults.serves_on)
        summarise_stages(protocol, rounds);
    protocol->verified = (ub_has_dead_rank(replay) || summarise(protocol, rounds, false, error)) &&
                         (!replay->has_faults || summarise(protocol, rounds, true, error));
    return protocol->verified;
}

typedef struct {
    ub_replay *replay;
    ub_round_result *rounds; /* [protocol][layer][step] */
    ub_recovery *recoveries; /* [protocol][layer] */
    ub_replay_observer *observer;
    void *context;
} replay_run;

static ub_recovery *recovery_of(const replay_run *run, const task_plan *plan)
{
    return run->recoveries + plan->first_call / run->replay->workload.steps;
}

typedef struct {
    const ub_batches *batches;
    ub_round_result *rounds;
} healthy_run;

static bool run_healthy(void *context, ub_error *error)
{
    const healthy_run *run = context;
    return ub_batches_run(run->batches, run->rounds, error);
}

/* The two runs follow each other, so that on the host they meet the machine in the same mood. The
 * first has a process of its own, as the flow network starts only once in each. */
static bool run_without_and_with_faults(const replay_run *run, task_plan plan, ub_error *error)
{
    const ub_replay *replay = run->replay;
    ub_batches *batches = &plan.batches;
    ub_round_result *rounds = run->rounds + plan.first_call;
    if (!ub_run_in_child("the run", run_healthy, &(healthy_run){batches, rounds}, 0, error)) {
        ub_error_prefix(error, "without faults");
        return false;
    }
    for (int step = 0; step < batches->steps; step++)
        for (int operation = 0; operation < UB_OPERATIONS; operation++)
            rounds[step].healthy_us[operation] = rounds[step].operations[operation].time_us;
    if (replay->faults.serves_on)
        batches->design = &replay->protocols[plan.protocol].elastic;
    else if (ub_has_dead_rank(replay) && plan.first_call % replay->calls != 0)
        return true; /* a timeout breaks the group, so only one meets the deaths */
    batches->machine = &replay->faulty;
    batches->faults = &replay->faults;
    batches->recovery = recovery_of(run, &plan);
    return ub_batches_run(batches, rounds, error);
}

static bool run_task(void *context, int task, ub_error *error)
{
    const replay_run *run = context;
    task_plan plan = plan_task(run->replay, task);
    if (run->replay->has_faults
            ? run_without_and_with_faults(run, plan, error)
            : ub_batches_run(&plan.batches, run->rounds + plan.first_call, error))
        return true;
    ub_error_prefix(error, "%s, layer %d", run->replay->protocols[plan.protocol].name,
                    plan.batches.layer);
    if (run->replay->options.label)
        ub_error_prefix(error, "%s", run->replay->options.label);
    return false;
}

/* Rises when a release gives a protocol other times on the same system, so that no run resumes from
 * rows of the one before. */
static uint64_t revision_of(const ub_group_layout *layout)
{
    return (layout->switches.sync == UB_SYNC_BARRIER && !layout->by_token) ||
           layout->shape.quantise;
}

bool ub_digest_call(const ub_replay *replay, const ub_protocol_result *protocol, int layer,
                    int step, uint64_t *digest, ub_error *error)
{
    const ub_providers *providers = replay->machine.providers;
    const ub_workload *work = &replay->workload;
    size_t picks = (size_t)work->ranks * work->tokens * work->topk;
    size_t count = picks + (size_t)work->ranks * work->slots_per_rank;
    int32_t *ids = calloc(count, sizeof *ids);
    if (!ids)
        return ub_failed(error, "out of memory");
    bool ok = providers->batch(work, layer, step, ids, error) &&
              providers->placement(work, layer, ids + picks, error);
    *digest = ub_fnv64((uint64_t)providers->fingerprint(&replay->machine.system) +
                           revision_of(&protocol->design.layout),
                       ids, count * sizeof *ids);
    free(ids);
    return ok;
}

static void round_to_ps(double *time_us)
{
    *time_us = round(*time_us * 1e6) / 1e6;
}

/* Keeps only what the call's row of CSV says, so that resuming from there changes no bit. */
static bool simulate_call(void *context, int call, ub_error *error)
{
    const replay_run *run = context;
    ub_round_result *round = run->rounds + call;
    if (!run_task(context, call, error))
        return false;
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        ub_measure *measure = round->operations + operation;
        round_to_ps(&measure->time_us);
        round_to_ps(&measure->floor_us);
        round_to_ps(round->healthy_us + operation);
        for (int phase = 0; phase < UB_PHASES; phase++)
            round_to_ps(measure->phase_us + phase);
    }
    return !run->replay->options.marks_inputs ||
           ub_digest_call(run->replay, run->replay->protocols + call / run->replay->calls,
                          round->layer, round->step, &round->inputs, error);
}

static bool report_task(void *context, int task, ub_error *error)
{
    const replay_run *run = context;
    task_plan plan = plan_task(run->replay, task);
    ub_protocol_result *protocol = run->replay->protocols + plan.protocol;
    const ub_round_result *rounds = run->rounds + (size_t)plan.protocol * run->replay->calls;
    if (protocol->calls == 0)
        protocol->timeouts = recovery_of(run, &plan)->timeouts;
    if (run->replay->faults.serves_on)
        add_layer(&protocol->serving, recovery_of(run, &plan));
    for (int i = 0; i < plan.batches.steps; i++) {
        const ub_round_result *round = rounds + protocol->calls++;
        if (protocol->calls == run->replay->calls &&
            !conclude(run->replay, protocol, rounds, error))
            return false;
        if (run->observer && !run->observer(run->context, protocol, round, error))
            return false;
    }
    return true;
}

/* A process of MPI's may not fork, so it runs the tasks itself, in step with the others. */
static bool run_under_mpirun(replay_run *run, int tasks, ub_error *error)
{
    const ub_machine *machine = &run->replay->machine;
    for (int task = 0; task < tasks; task++)
        if (!run_task(run, task, error) || !report_task(run, task, error))
            return false;
    machine->ops->leave(machine);
    return true;
}

static bool run_alone(replay_run *run, ub_error *error)
{
    const ub_replay *replay = run->replay;
    int tasks = replay->protocol_count * tasks_per_protocol(replay);
    ub_pool pool = {"replay job", tasks, replay->jobs, run_task, report_task, run, 0};
    return replay->machine.gpus.mpi ? run_under_mpirun(run, tasks, error)
                                    : ub_pool_run(&pool, error);
}

/* `*call` counts over all of `runs`, and becomes a call of the one that is returned. */
static replay_run *run_having(replay_run *runs, int *call)
{
    for (; *call >= ub_total_calls(runs->replay); runs++)
        *call -= ub_total_calls(runs->replay);
    return runs;
}

static bool simulate_call_of_any(void *runs, int call, ub_error *error)
{
    replay_run *run = run_having(runs, &call);
    return simulate_call(run, call, error);
}

static bool report_call_of_any(void *runs, int call, ub_error *error)
{
    replay_run *run = run_having(runs, &call);
    return report_task(run, call, error);
}

static bool add_first_digest(const ub_replay *replay, uint64_t *inputs, ub_error *error)
{
    uint64_t digest;
    if (!ub_digest_call(replay, replay->protocols, replay->workload.layers[0], 0, &digest, error))
        return false;
    *inputs = ub_fnv64(*inputs, &digest, sizeof digest);
    return true;
}

/* The runs' rounds follow each other in memory. */
static bool run_together(replay_run *runs, int count, int calls, ub_error *error)
{
    bool *is_done = calloc((size_t)calls, sizeof *is_done), ok = true;
    if (!is_done)
        return ub_failed(error, "out of memory");
    ub_sweep sweep = {{"replay job", calls, runs->replay->jobs, simulate_call_of_any,
                       report_call_of_any, runs, 0},
                      runs->rounds,
                      sizeof *runs->rounds,
                      is_done,
                      UB_FNV64_START};
    for (const replay_run *run = runs; ok && run < runs + count; run++) {
        const ub_replay *replay = run->replay;
        for (int call = 0; call < replay->saved_count; call++) {
            run->rounds[call] = replay->saved[call];
            is_done[run->rounds - runs->rounds + call] = true;
        }
        if (replay->jobs < sweep.pool.width)
            sweep.pool.width = replay->jobs;
        ok = ub_cluster_position().ranks == 1 || add_first_digest(replay, &sweep.inputs, error);
    }
    ok = ok && ub_sweep_run(&sweep, error);
    free(is_done);
    return ok;
}

static size_t groups_of(const ub_replay *replay)
{
    return (size_t)replay->protocol_count * (size_t)replay->workload.layer_count;
}

bool ub_replays_run(ub_replay *replays, int count, ub_replay_observer *observer, void *context,
                    ub_error *error)
{
    int calls = 0;
    size_t groups = 0;
    for (int i = 0; i < count; i++) {
        calls += ub_total_calls(replays + i);
        groups += groups_of(replays + i);
    }
    ub_mapping results = {0}, recoveries = {0};
    replay_run *runs = calloc((size_t)count, sizeof *runs);
    bool ok = (runs || ub_failed(error, "out of memory")) &&
              ub_map(&results, (uint64_t)calls, sizeof(ub_round_result), UB_SHARED, "the results",
                     error) &&
              ub_map(&recoveries, groups, sizeof(ub_recovery), UB_SHARED, "the results", error);
    replay_run next = {replays, (ub_round_result *)results.base, (ub_recovery *)recoveries.base,
                       observer, context};
    for (int i = 0; ok && i < count; i++, next.replay++) {
        runs[i] = next;
        next.rounds += ub_total_calls(next.replay);
        next.recoveries += groups_of(next.replay);
    }
    if (ub_calls_stand_alone(replays))
        ok = ok && run_together(runs, count, calls, error);
    else
        for (int i = 0; ok && i < count; i++)
            ok = run_alone(runs + i, error);
    ub_unmap(&recoveries);
    ub_unmap(&results);
    free(runs);
    return ok;
}

bool ub_replay_run(ub_replay *replay, ub_replay_observer *observer, void *context, ub_error *error)
{
    return ub_replays_run(replay, 1, observer, context, error);
}

double ub_replay_gain(const ub_replay *replay, const ub_protocol_result *protocol, int operation)
{
    return ub_excess(replay->protocols[protocol->baseline].operations[operation].mean,
                     protocol->operations[operation].mean);
}
