/* Answers one request, printing each message as it comes, then verifies and replays the store.
 *
 *   cc answer.c -o answer $(pkg-config --cflags --libs verbatim)
 *   ./answer '{"model": "org/name"}' '{"prompt": "Red, green,", "max_tokens": 8, "stream": true}'
 */
#include <stdio.h>
#include <verbatim.h>

/* Each call leaves these two, and show() takes them. */
static char *json, *error;

static int show(int status)
{
    if (json)
        puts(json);
    fflush(stdout);
    verbatim_free(json);
    json = NULL;
    if (error) {
        fprintf(stderr, "%s\n", error);
        verbatim_free(error);
    }
    return status;
}

static int answer(verbatim_model *model, const char *body)
{
    verbatim_request *request;
    int status = show(verbatim_submit(model, body, NULL, &request, &error));
    while (status == VERBATIM_OK)
        status = show(verbatim_read(request, -1, &json, &error));
    verbatim_release(request);
    return status == VERBATIM_END ? VERBATIM_OK : status;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: answer OPTIONS BODY (with libverbatim %s)\n", verbatim_version());
        return VERBATIM_BAD_INPUT;
    }
    verbatim_model *model;
    int status = show(verbatim_open(argv[1], &model, &error));
    if (status == VERBATIM_OK)
        status = answer(model, argv[2]);
    verbatim_close(model);

    if (status == VERBATIM_OK)
        status = show(verbatim_verify(NULL, &json, &error));
    if (status == VERBATIM_OK)
        status = show(verbatim_replay("{\"all\": true}", &json, &error));
    return status;
}
