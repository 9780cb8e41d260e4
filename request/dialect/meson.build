sources += files('chat.c', 'completions.c', 'dialect.c', 'logprobs.c', 'openai.c')
