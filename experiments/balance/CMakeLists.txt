ubep_folder(ub_balance USES ub_plan)
