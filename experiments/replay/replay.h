/* Replays a workload under each of several protocols. A benchmark is a replay on a real back end,
 * in which the protocols take turns with the references. */
#ifndef UB_EXPERIMENTS_REPLAY_REPLAY_H
#define UB_EXPERIMENTS_REPLAY_REPLAY_H

#include "experiments/cluster/cluster.h"
#include "experiments/replay/batches.h"

enum { UB_MAX_PROTOCOLS = 16 };
enum { UB_DTYPE_BF16, UB_DTYPE_FP8, UB_DTYPE_INT8, UB_DTYPE_NVFP4 };
extern const char *const ub_dtype_names[];

typedef struct {
    ub_machine_options machine;
    ub_workload_options workload; /* its ranks are the machine's */
    int dtype;                    /* or UB_UNSET */
    const char *protocols;        /* names between commas, or NULL */
    ub_switches switches;
    int64_t max_window_mib; /* or UBEP_UNBOUNDED; 0 for each protocol's default */
    bool never_streams;     /* as unbounded, but rows by rank may stay in the window */
    ub_fault_options faults;
    int jobs; /* 0 for as many as the cores and memory allow */
    bool is_benchmark;
    bool is_prequantised; /* rows are quantised before the call, as in a benchmark */
    bool marks_inputs;    /* of each simulated call, so that a later run can resume */
    const char *label;    /* tells it from the others of a sweep, in errors; or NULL */
} ub_replay_options;

/* Of the calls' times. A percentile is by nearest rank, and NAN unless some call ranks above it:
 * p50 takes 2 calls, and p99 100. */
typedef struct {
    double mean, p50, p99, max;
    double floor_us, phase_us[UB_PHASES], longest_send_us; /* means */
} ub_summary;

/* The rounds before a death, or those after it. The last time is of a dispatch and its combine. */
typedef struct {
    int rounds;
    double mean_us[UB_OPERATIONS + 1];
    double plain_us[UB_OPERATIONS + 1]; /* the same batches on a whole group that is not elastic */
} ub_stage_times;

/* Each layer has a group of its own, in which the same ranks die. */
typedef struct {
    ub_recovery longest; /* of the layer with the longest pause */
    int lost_experts;    /* of all layers, as are the rest */
    int64_t tokens, lost_tokens;
    ub_stage_times stages[UB_STAGES];
} ub_serving;

typedef struct {
    char name[16];
    ub_design design;
    ub_design elastic; /* if the survivors serve on: what they run, where `design` is plain */
    ub_implementation implementation;
    /* The first protocol of its layout. One that delivers by rank leaves the grouping by expert to
     * its caller, so two protocols are compared only if they have the same baseline. */
    int baseline;
    int calls;                                /* finished and checked so far */
    bool verified;                            /* all calls are */
    ub_summary operations[UB_OPERATIONS + 1]; /* the last is of a dispatch and its combine */
    /* With faults, `operations` has them and `healthy` has the same calls without: times only. With
     * a dead rank, `timeouts` takes the place of `operations`. */
    ub_summary healthy[UB_OPERATIONS + 1];
    ub_timeouts timeouts;
    ub_serving serving;
    ub_summary controls[UB_CONTROL_KINDS][UB_OPERATIONS + 1]; /* see controls.h */
} ub_protocol_result;

typedef struct {
    ub_replay_options options;
    ub_machine machine;
    bool has_faults;
    ub_faults faults;
    ub_machine faulty;
    ub_workload workload;
    bool has_controls; /* they have been run */
    ub_notes notes;
    int dtype, jobs;
    double job_bytes;       /* about the most memory that one job touches */
    int calls;              /* of each protocol */
    ub_round_result *saved; /* the first calls, from an earlier run; the replay frees them */
    int saved_count;
    int protocol_count;
    ub_protocol_result protocols[UB_MAX_PROTOCOLS];
    const struct ub_explanation *explanation; /* once there is one; the caller's */
} ub_replay;

/* Told of each call once it is checked, always in the same order. `protocol->verified` is set, and
 * its summary made, by the time of its last call. A run may have none. */
typedef bool ub_replay_observer(void *context, const ub_protocol_result *protocol,
                                const ub_round_result *round, ub_error *error);

/* Checks all input, and that the job fits in memory. Close the replay whatever the result. */
bool ub_replay_open(ub_replay *replay, const ub_replay_options *options, ub_error *error);
bool ub_replay_run(ub_replay *replay, ub_replay_observer *observer, void *context, ub_error *error);
void ub_replay_close(ub_replay *replay);

/* The two halves of ub_replay_open. What the first refuses, it refuses on every host. */
bool ub_replay_settle(ub_replay *replay, const ub_replay_options *options, ub_error *error);
bool ub_replay_fit_in_memory(ub_replay *replay, ub_error *error);

/* Runs replays of one back end and with the same faults, in order. Calls that stand alone are
 * shared out as one job, so that no core waits for a replay's last call. */
bool ub_replays_run(ub_replay *replays, int count, ub_replay_observer *observer, void *context,
                    ub_error *error);

/* One of its calls, with the faults, to be run again. */
ub_batches ub_replay_one_call(const ub_replay *replay, int protocol, int layer, int step);

/* Of what a simulated call's flags do not show: the system's values, the batch, the placement.
 * It tells whether two runs had the same inputs, and guards against mistakes only. */
bool ub_digest_call(const ub_replay *replay, const ub_protocol_result *protocol, int layer,
                    int step, uint64_t *digest, ub_error *error);

/* A step of ub_replay_settle. It and the next three are in protocols.c. */
bool ub_replay_add_protocols(ub_replay *replay, ub_error *error);

/* The first that `implementation` runs, or NULL. */
const ub_protocol_result *ub_replay_find(const ub_replay *replay, ub_implementation implementation);

/* The protocols as reports list them: layout by layout, each from its baseline on. */
const ub_protocol_result *ub_replay_listed(const ub_replay *replay, int place);

bool ub_has_both_layouts(const ub_replay *replay);

/* Of all its protocols. */
static inline int ub_total_calls(const ub_replay *replay)
{
    return replay->protocol_count * replay->calls;
}

/* The mean of a dispatch and its combine. */
static inline double ub_total_us(const ub_protocol_result *protocol)
{
    return protocol->operations[UB_OPERATIONS].mean;
}

static inline int ub_layout_of(const ub_protocol_result *protocol)
{
    return protocol->design.layout.switches.output_layout;
}

/* Of the group whose times are reported. */
static inline const ub_group_layout *ub_timed_layout(const ub_protocol_result *protocol)
{
    return protocol->elastic.config.elastic ? &protocol->elastic.layout : &protocol->design.layout;
}

/* Whether a round in which some rank has the most tokens goes through the queue. */
static inline bool ub_streams(const ub_protocol_result *protocol)
{
    return protocol->implementation == UB_BY_LIBRARY &&
           ub_can_stream(&ub_timed_layout(protocol)->shape);
}

static inline bool ub_is_baseline(const ub_replay *replay, const ub_protocol_result *protocol)
{
    return protocol == replay->protocols + protocol->baseline;
}

/* Its baseline's mean time / this one's - 1, as the UBEP paper has it. An `operation` of
 * UB_OPERATIONS stands for both together. */
double ub_replay_gain(const ub_replay *replay, const ub_protocol_result *protocol, int operation);

/* A time / another - 1: NAN if either is, and 0 over no time. */
static inline double ub_excess(double time_us, double other_us)
{
    return other_us <= 0 ? 0 : time_us / other_us - 1;
}

static inline double ub_stage_change(const ub_stage_times *stage)
{
    return ub_excess(stage->mean_us[UB_OPERATIONS], stage->plain_us[UB_OPERATIONS]);
}

static inline double ub_lost_share(const ub_serving *serving)
{
    return serving->tokens ? (double)serving->lost_tokens / (double)serving->tokens : 0;
}

/* Whether there are calls enough for that percentile. */
static inline bool ub_has_percentile(int calls, int percent)
{
    return calls >= 100 / (100 - percent);
}

/* Under mpirun every rank has the results, and the first reports them. */
static inline bool ub_replay_reports(const ub_replay *replay)
{
    return replay->machine.gpus.rank == 0 && ub_cluster_is_first();
}

static inline bool ub_has_dead_rank(const ub_replay *replay)
{
    return replay->faults.dead.count > 0;
}

/* Whether each call stands alone, and so can be shared out over a cluster, or resumed. */
static inline bool ub_calls_stand_alone(const ub_replay *replay)
{
    return replay->machine.backend->is_simulated && !ub_has_dead_rank(replay);
}

#endif
