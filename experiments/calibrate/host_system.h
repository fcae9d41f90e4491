/* The system `host`, with this machine's costs in place of the guesses. */
#ifndef UB_EXPERIMENTS_CALIBRATE_HOST_SYSTEM_H
#define UB_EXPERIMENTS_CALIBRATE_HOST_SYSTEM_H

#include "simmodel/system_file.h"
#include "support/notes.h"

/* Takes a few seconds. Each value's source says how it was measured, and its spread. */
bool ub_measure_host(ub_system_file *file, ub_notes *notes, ub_error *error);

#endif
