/* Prints a folder's added tokens, as the other files complete them: `driver FOLDER`. */
#include <stdio.h>

#include "base/json_read.h"
#include "base/json_write.h"
#include "engine/model/model.h"

int main(int argc, char **argv)
{
    model *m;
    diag err;
    if (argc != 2 || model_open(argv[1], &m, &err) != OK) {
        fprintf(stderr, "%s\n", argc != 2 ? "name one folder" : err.message);
        return 2;
    }
    buf out = {0};
    jw_object(&out, NULL);
    jw_bool(&out, "completed", m->tokenizer_completed);
    jw_value(&out, "added_tokens", json_member(m->tokenizer, "added_tokens"));
    jw_object_end(&out);
    puts(out.at);
    buf_free(&out);
    model_close(m);
    return 0;
}
