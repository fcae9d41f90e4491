#include "experiments/checkup.h"

void ub_checkup_cuda(ub_checkup *checkup)
{
    (void)checkup;
}
