ubep_folder(ub_sim USES ub_backends ub_cpu ub_simmodel m)
