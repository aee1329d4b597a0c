tandem_test(tools USES tandem_planner tandem_loadgen)
