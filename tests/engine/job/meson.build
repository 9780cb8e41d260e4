check_tests += ['engine/job/encoding']
executable('run_job', 'run_job.c', dependencies: core_dep)
