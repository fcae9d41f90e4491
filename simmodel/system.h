/* A machine to simulate, as its system file describes it (docs/reference/systems.md). */
#ifndef UB_SIMMODEL_SYSTEM_H
#define UB_SIMMODEL_SYSTEM_H

#include "simmodel/slowdowns.h"
#include "support/error.h"

enum { UB_MAX_TIERS = 7, UB_MAX_SYSTEM_RANKS = 4096, UB_NAME_BYTES = 64, UB_UNLIMITED = 0 };
enum { UB_TEXT_BYTES = 256 };

/* One level of the fabric. Two ranks talk through the innermost tier whose group holds both. */
typedef struct {
    char name[UB_NAME_BYTES];
    int ranks;               /* in one group; a multiple of the tier below */
    double latency_ns;       /* of a whole transfer between two ranks that meet at this tier */
    double link_gb_per_s;    /* nominal, one way, per rank */
    double efficiency;       /* the share of the nominal rate that transfers reach, in (0, 1] */
    double oversubscription; /* divides the rate of the link from each lower group to this tier */
    double message_ns;       /* between the starts of two transfers that a rank sends through it */
    double peer_loss; /* the share of the rate that is lost with each doubling of the members */
    bool direct;      /* has links of its own, which routes to outer tiers do not cross */
} ub_tier;

/* One set for all protocols. */
typedef struct {
    int in_flight;             /* row transfers a lane may have under way, or UB_UNLIMITED */
    int rank_in_flight;        /* and all of a rank's lanes together, or UB_UNLIMITED */
    double lane_gb_per_s;      /* one lane's copy rate */
    double memory_gb_per_s;    /* bytes read plus bytes written, shared by a rank's lanes */
    double workgroup_gb_per_s; /* the same for a workgroup's lanes; 0 for no limit */
    double quantise_factor;    /* reading a byte to quantise it takes so many times as long */
    double sum_factor;         /* and reading one to sum it */
    double head_start;         /* the share of a row's move during which it is already leaving */
    double return_trip; /* an acknowledgement or a load's request, as a share of the latency */
    double pull_ns;     /* between a sum's loads from two peers */
    double poll_ns;     /* one access to control words: a poll, or a store of flags or counts */
    double fence_ns;    /* a release fence, beyond waiting for the lane's transfers */
    double acquire_ns;  /* an acquire fence */
    double meet_ns;     /* a workgroup's meeting, and the start of what follows it */
    double step_ns;     /* the start of a count, search or scan */
    double barrier_ns;  /* a barrier over a rank's lanes, beyond waiting for the last */
    double entry_ns;    /* one entry of a count, search or scan */
    double dispatch_ns; /* fixed, per call */
    double combine_ns;  /* fixed, per call */
} ub_system_costs;

/* What the costs were fitted to and judged on, and how well. Errors are in per cent. */
typedef struct {
    /* Each with its ranks and tokens, such as "bsp dispatch int8 16-256 128-128"; "" if unknown. */
    char calls[UB_TEXT_BYTES];
    char routings[UB_TEXT_BYTES]; /* between commas, as the calls are */
    int least_hidden, most_hidden, least_experts, most_experts, least_topk, most_topk;
    int fingerprint; /* of the system's values at the time */
    int fit_rows, test_rows;
    double fit_error, fit_worst, test_error, test_worst; /* mean and largest */
} ub_calibration;

typedef struct {
    char name[UB_NAME_BYTES];
    bool calibrated;   /* the costs were fitted to measurements */
    bool extrapolated; /* the fabric itself is assumed */
    int max_ranks;     /* the outermost tier's group */
    int lanes;
    int workgroup_lanes; /* that share fast memory and meet at no cost */
    int atomic_bytes;    /* a power of two from 8 to 512 */
    double memory_gb;
    double tflops_16bit, tflops_8bit, tflops_4bit; /* peak, per rank; 0 if it has none */
    int ranks_per_chip;                            /* dies, where a chip has several */
    double watts_per_chip;                         /* 0 if it is not known */
    char engine[UB_NAME_BYTES];                    /* that a plan takes it to run, or "" */
    char costs_of[UB_NAME_BYTES];                  /* the built-in system that lent them, or "" */
    ub_system_costs costs;
    ub_calibration calibration;
    int tier_count;
    ub_tier tiers[UB_MAX_TIERS]; /* innermost first */
    ub_slowdowns slowdowns;      /* not from the file: a loaded system has none */
} ub_system;

/* `name` is a built-in system or a file. Each of `settings` is a KEY=VALUE from --set. */
bool ub_system_load(ub_system *system, const char *name, const char *const *settings,
                    int setting_count, ub_error *error);

/* 0 for a rank and itself, else 1 + the index of the tier where the two meet. */
int ub_system_hop_class(const ub_system *system, int from, int to);

/* Bad input unless the system has that many ranks. */
bool ub_system_check_ranks(const ub_system *system, int ranks, ub_error *error);

/* Changes with any value but the name, and so shows that a calibrated file was edited. */
int ub_system_fingerprint(const ub_system *system);

#endif
