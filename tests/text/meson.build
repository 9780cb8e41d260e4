subdir('tokenizer')
subdir('jinja')
subdir('grammar')
