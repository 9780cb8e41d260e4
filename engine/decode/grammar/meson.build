sources += files('constraint.c', 'form.c', 'intern.c', 'mask.c', 'parser.c', 'trie.c')
