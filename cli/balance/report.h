/* What `ubep balance` prints. */
#ifndef UB_CLI_BALANCE_REPORT_H
#define UB_CLI_BALANCE_REPORT_H

#include "experiments/balance/balance.h"
#include "report/document.h"
#include "report/json.h"

void ub_balance_document(ub_document *doc, const ub_balance *balance);
json_t *ub_balance_json(const ub_balance *balance);

#endif
