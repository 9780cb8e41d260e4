#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "base/file.h"
#include "base/utf8.h"
#include "tests/fuzz/mutator.h"
#include "tests/fuzz/peer.h"

/* CPU time, since a busy machine would turn libFuzzer's own limit into false alarms. The
 * sanitizers and the counters make this code some twenty times slower than a release. */
enum { MAX_SECONDS_PER_INPUT = 30 };

static const struct {
    const char *name;
    fuzz_target *run;
} targets[] = {
    {"adapter", fuzz_adapter},   {"anchor", fuzz_anchor},
    {"archive", fuzz_archive},   {"bucket", fuzz_bucket},
    {"bundle", fuzz_bundle},     {"checkpoint", fuzz_checkpoint},
    {"client", fuzz_client},     {"event", fuzz_event},
    {"flags", fuzz_flags},       {"grammar", fuzz_grammar},
    {"http", fuzz_http},         {"hub", fuzz_hub},
    {"keys", fuzz_keys},         {"policy", fuzz_policy},
    {"pooling", fuzz_pooling},   {"quantised", fuzz_quantised},
    {"replay", fuzz_replay},     {"request", fuzz_request},
    {"saved", fuzz_saved},       {"safetensors", fuzz_safetensors},
    {"schema", fuzz_schema},     {"suite", fuzz_suite},
    {"template", fuzz_template}, {"tokenizer", fuzz_tokenizer},
};

static fuzz_target *chosen;
static const char *scratch_root, *prepared_root;
static VEC(char *) temporaries;
static json_t *temporary_values;

/* ---- Inputs ---- */

char *temporary(char *text)
{
    vec_push(&temporaries, text);
    return text;
}

span next_part(span *rest)
{
    const char *end = memchr(rest->at, PART_END, rest->n);
    size_t n = end ? (size_t)(end - rest->at) : rest->n, taken = n + (end != NULL);
    span part = n ? (span){temporary(memcpy(malloc(n), rest->at, n)), n} : span_of("");
    *rest = (span){rest->at + taken, rest->n - taken};
    return part;
}

json_t *next_json(span *rest)
{
    json_t *value;
    if (accepted(json_parse(next_part(rest), JSON_AS_SENT, &value, &err)))
        json_array_append_new(temporary_values, value);
    return value;
}

/* ---- Properties ---- */

void broken(const char *what, const char *file, int line)
{
    fprintf(stderr, "%s:%d: a property is broken: %s\n", file, line, what);
    abort();
}

typedef struct {
    const char *file;
    int line;
    bool met;
} goal;
static VEC(goal) goals;

bool note_goal(bool held, const char *file, int line)
{
    size_t i = 0;
    while (i < goals.n && (goals.at[i].line != line || strcmp(goals.at[i].file, file) != 0))
        i++;
    if (i == goals.n)
        vec_push(&goals, (goal){file, line, false});
    goals.at[i].met |= held;
    return held;
}

static void require_goals_met(void)
{
    size_t unmet = 0;
    for (size_t i = 0; i < goals.n; i++)
        if (!goals.at[i].met) {
            fprintf(stderr, "%s:%d: no input met this\n", goals.at[i].file, goals.at[i].line);
            unmet++;
        }
    if (unmet)
        _exit(1);
}

bool is_utf8(span text)
{
    return utf8_valid_prefix(text.at, text.n) == text.n;
}

bool is_json(span text)
{
    json_error_t why;
    json_t *value = json_loadb(text.at, text.n, JSON_DECODE_ANY | JSON_ALLOW_NUL, &why);
    json_decref(value);
    return value || json_error_code(&why) == json_error_numeric_overflow ||
           json_error_code(&why) == json_error_null_byte_in_key;
}

bool is_accepted(status s, const diag *err)
{
    require(s == OK || (err->code == s && err->message[0]));
    require(s == OK || (is_utf8(span_of(err->message)) && is_utf8(span_of(err->param))));
    return s == OK;
}

/* ---- Files and commands ---- */

const char *scratch(const char *name)
{
    return temporary(str_format("%s/%s", scratch_root, name));
}

/* Not file_write, which waits for the disk. */
const char *scratch_file(const char *name, span bytes)
{
    const char *path = scratch(name);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    require(fd >= 0 && write_all(fd, bytes) && close(fd) == 0);
    return path;
}

const char *scratch_folder(const char *name)
{
    const char *path = scratch(name);
    if (is_folder(path))
        require_ok(remove_tree(path, &err));
    require(mkdir(path, 0700) == 0);
    return path;
}

const char *prepared(const char *name)
{
    return temporary(str_format("%s/%s", prepared_root, name));
}

bool run_words(const command *c, const char **words)
{
    for (const command *const *sub = c->subcommands; sub && *sub; sub++)
        if (strcmp((*sub)->name, words[0]) == 0)
            return run_words(*sub, words + 1);
    int n = 0;
    while (words[n])
        n++;
    args a = {0};
    require_ok(args_parse(c->flags, n, (char **)words, &a, &err));
    diag err = {0};
    status s = c->run(&a, &err);
    args_free(&a);
    return s == OK;
}

/* ---- libFuzzer's entry points ---- */

static void on_slow_input(int number)
{
    (void)number;
    static const char complaint[] = "an input took too much CPU time\n";
    write(STDERR_FILENO, complaint, sizeof complaint - 1);
    abort();
}

/* libFuzzer takes SIGUSR1 as a request to finish. */
static void on_time_spent(int number)
{
    (void)number;
    raise(SIGUSR1);
}

static void allow_seconds(int seconds)
{
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {.tv_sec = seconds}}, NULL);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    const char *name = getenv("FUZZ_TARGET");
    scratch_root = getenv("FUZZ_SCRATCH");
    prepared_root = getenv("FUZZ_PREPARED");
    for (size_t i = 0; name && i < COUNT_OF(targets); i++)
        if (strcmp(name, targets[i].name) == 0)
            chosen = targets[i].run;
    if (!chosen || !scratch_root || !prepared_root) {
        fputs("tools/fuzz runs this program\n", stderr);
        exit(2);
    }
    if (getenv("FUZZ_SEEDED"))
        atexit(require_goals_met);
    json_object_seed(1);
    temporary_values = json_array();
    mutator_read_words(prepared(temporary(str_format("%s/words.json", name))));
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_slow_input}, NULL);
    sigaction(SIGXCPU, &(struct sigaction){.sa_handler = on_time_spent, .sa_flags = SA_RESTART},
              NULL);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    allow_seconds(MAX_SECONDS_PER_INPUT);
    chosen((span){(const char *)data, size});
    allow_seconds(0);
    peer_forget();
    while (temporaries.n)
        free(temporaries.at[--temporaries.n]);
    json_array_clear(temporary_values);
    return 0;
}
