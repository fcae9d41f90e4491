ubep_folder(ub_cli_balance USES ub_cli_common ub_balance)
