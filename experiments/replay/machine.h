/* Where a replay runs: the table of back ends, and a machine that is opened on one of them. Other
 * code asks a row what it can do, and does not test which row it is. */
#ifndef UB_EXPERIMENTS_REPLAY_MACHINE_H
#define UB_EXPERIMENTS_REPLAY_MACHINE_H

#include "backends/cpu/vector.h"
#include "backends/team.h"
#include "experiments/bench/gpu/team.h"
#include "simmodel/band.h"
#include "simmodel/network.h"
#include "support/names.h"
#include "support/notes.h"
#include "traces/workload/options.h"

enum { UB_MAX_MACHINE_RANKS = 8192 };
enum { UB_PAYLOAD_TAGGED, UB_PAYLOAD_FULL };
extern const char *const ub_network_names[], *const ub_payload_names[];

typedef struct ub_providers ub_providers;

/* Each field is the flag of the same name. Those not given are NULL, 0 or, if chosen from a list,
 * UB_UNSET. */
typedef struct {
    const ub_providers *providers; /* not a flag */
    int backend;                   /* a row of ub_backend_table */
    int ranks;
    const char *system;
    const char *const *settings;
    int setting_count;
    int network, payload;
    int lanes;
    const char *vector;
    int timeout_s;
    ub_gpu_options gpu;
    bool has_faults; /* any of their flags */
} ub_machine_options;

typedef struct ub_machine ub_machine;

/* The batches of a run buffer, and who moves their rows. */
typedef struct {
    const ub_design *design;
    ub_implementation implementation;
    ub_run_buffer *buffer;
    int descriptor; /* of the buffer's memory, for ranks that are not our children */
    const ub_recording *recordings; /* of dispatch and of combine, or NULL */
} ub_run;

/* A back end's entry points. */
typedef struct {
    /* Finds `machine` zeroed but for its back end, providers and ops. */
    bool (*open)(ub_machine *machine, const ub_machine_options *options, ub_notes *notes,
                 ub_error *error);
    bool (*design)(const ub_machine *machine, ubep_config config, ub_design *made, ub_error *error);
    /* Runs, checks and times every batch. */
    bool (*play)(const ub_machine *machine, const ub_run *run, ub_error *error);

    /* Unless `is_on_gpus`: runs any program on every rank, and tells what the back end itself
     * needs, beyond windows, routing state and the caller's buffers. */
    bool (*run)(const ub_machine *machine, const ub_design *design, ub_program *program,
                void *context, ub_error *error);
    double (*memory_bytes)(const ub_machine *machine, const ub_group_layout *layout);

    /* If `is_simulated`: as ub_fabric_floor_ns, and makes a copy of a machine its own, with these
     * slowdowns. */
    bool (*floor_ns)(const ub_machine *machine, const uint64_t *bytes, double *floor_ns,
                     ub_error *error);
    bool (*slow_down)(ub_machine *copy, const ub_slowdowns *slowdowns, ub_error *error);

    /* As ub_sim_kill and ub_sim_has_died. NULL where a rank can only die between calls. */
    void (*kill)(ub_player *player, int64_t after_ns);
    bool (*has_died)(const ub_player *player);

    /* Unless `is_simulated`: whether the `collective` can run here, and if not, why. */
    bool (*has_collective)(const ub_machine *machine, ub_error *error);

    /* The rest may be NULL. `join` is ub_backend_join's, and `leave` ends a run that succeeded, on
     * a machine whose ranks mpirun started. */
    bool (*join)(const char *trace, int argc, char **argv, ub_error *error);
    void (*leave)(const ub_machine *machine);
    void (*close)(ub_machine *machine);
} ub_backend_ops;

typedef struct {
    const char *name;  /* after --backend, and in JSON and CSV */
    const char *place; /* as in "has no effect on the host" */
    /* Times come from a system's model: they repeat exactly, each call stands alone and has a
     * floor, and calls may run side by side. Otherwise they are measured. */
    bool is_simulated;
    bool is_on_gpus;   /* the machine has `gpus`, and takes their flags */
    bool shares_cores; /* lanes are threads, which the operating system may take off their core */
    bool has_phases;   /* lanes keep a clock of their phases, and can be recorded */
    bool takes_faults;
    int steps_per_group;          /* that one group of ranks serves: real ranks are slow to start */
    ub_implementation collective; /* the library that users would otherwise call */
    const char *if_not_built;     /* what to install */
} ub_backend;

extern const ub_backend_ops ub_sim_entries, ub_host_entries, ub_cuda_entries; /* backend_NAME.c */

enum { UB_ON_SIM, UB_ON_HOST, UB_ON_CUDA, UB_BACKEND_COUNT };
extern const ub_backend ub_backend_table[UB_BACKEND_COUNT];

/* What a program gives its replays. These parts need libraries that a GPU machine may lack, so the
 * replay reaches them only from here. */
struct ub_providers {
    const ub_backend_ops *backends[UB_BACKEND_COUNT]; /* NULL where one is not built in */

    /* As in simmodel/system.h. NULL in a program that has neither a simulator nor --system. */
    bool (*load_system)(ub_system *system, const char *name, const char *const *settings,
                        int setting_count, ub_error *error);
    int (*fingerprint)(const ub_system *system);

    /* As in traces/workload/workload.h. `recorded` is NULL if no workload can be a recorded one. */
    bool (*open_workload)(ub_workload *workload, const ub_workload_options *options,
                          ub_notes *notes, ub_error *error);
    void (*close_workload)(ub_workload *workload);
    bool (*batch)(const ub_workload *workload, int layer, int step, int32_t *ids, ub_error *error);
    bool (*recorded)(const ub_workload *workload, int layer, int step, int *rank_tokens,
                     float *weights, ub_error *error);
    bool (*placement)(const ub_workload *workload, int layer, int32_t *slot_expert,
                      ub_error *error);
};

extern const ub_providers ub_tool_providers; /* of `ubep` */
extern const ub_providers ub_bare_providers; /* of `ubep-gpu-bench`: GPUs and uniform routing */

/* Of the rows that suit, or with NULL of all, in the order of the table. */
ub_names ub_backend_names(bool (*suits)(const ub_backend *backend));

/* Under mpirun, takes this process's part in the job as the back end does: simulations are shared
 * out, and on GPUs the process becomes a rank. `trace` is the command's, or NULL. */
bool ub_backend_join(const ub_machine_options *options, const char *trace, int argc, char **argv,
                     ub_error *error);

struct ub_machine {
    const ub_backend *backend;
    const ub_providers *providers;
    const ub_backend_ops *ops; /* the back end's, from the providers */
    int payload;
    int ranks, lanes, atomic_bytes, workgroup_lanes;
    ubep_topology topology; /* its hop classes are the machine's to free */

    ub_system system;         /* simulated, or what gives GPUs their hop classes */
    ub_network_model network; /* simulated only, as are the next two */
    ub_fabric *fabric;
    ub_evidence *evidence;
    const ub_vector *vector; /* on the host only */
    ub_gpu_team gpus;        /* on CUDA only */
    int timeout_ms;          /* 0 on a simulated machine without faults */
};

/* A machine that failed to open may be closed. */
bool ub_machine_open(ub_machine *machine, const ub_machine_options *options, ub_notes *notes,
                     ub_error *error);
/* The same machine with slowdowns, and a timeout even if simulated. It runs the designs made for
 * `healthy`, as the library is not told of faults. Close it too, whatever the result. */
bool ub_machine_open_faulty(ub_machine *faulty, const ub_machine *healthy,
                            const ub_slowdowns *slowdowns, int timeout_s, ub_error *error);
void ub_machine_close(ub_machine *machine);

/* A `design` and a `play` for back ends whose lanes run the core as C on this processor. */
bool ub_design_for_cpu(const ub_machine *machine, ubep_config config, ub_design *made,
                       ub_error *error);
bool ub_play_with_library(const ub_machine *machine, const ub_run *run, ub_error *error);

/* How its figures are labelled: "measured", "emulated", "simulated, uncalibrated" and so on. */
const char *ub_basis_of(const ub_machine *machine);

#endif
