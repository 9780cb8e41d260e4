check_tests += ['engine/job/encoding']
