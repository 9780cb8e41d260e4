subdir('text')
subdir('policy')
subdir('api')
subdir('run')
