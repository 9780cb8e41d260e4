#include "service/hub/hub_env.h"

#include <limits.h>

#include "base/env.h"
#include "base/file.h"
#include "base/number.h"

#define SPACES " \t\r\n"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

enum { MAX_TOKEN_BYTES = 1 << 14 };

static bool is_true(const char *variable)
{
    static const char *const yes[] = {"1", "on", "yes", "true"};
    const char *value = env_text(variable);
    for (size_t i = 0; value && i < COUNT_OF(yes); i++)
        if (strcasecmp(value, yes[i]) == 0)
            return true;
    return false;
}

/* Appends the value of the $NAME or ${NAME} at `text`, and returns its length; 0 if it has none. */
static size_t expand_variable(buf *out, const char *text)
{
    size_t braced = text[1] == '{', n = strspn(text + 1 + braced, NAME_CHARACTERS);
    char *name = mem_copy(text + 1 + braced, n);
    const char *value = n && (!braced || text[2 + n] == '}') ? getenv(name) : NULL;
    free(name);
    if (!value)
        return 0;
    buf_add_text(out, value);
    return 1 + n + 2 * braced;
}

/* The path in a variable, with `below` appended; NULL if it is unset. A leading ~ and other
 * variables are expanded, since a Dockerfile or a pod's spec leaves them as they are. */
static char *path_from(const char *variable, const char *below)
{
    const char *value = env_text(variable), *home = env_text("HOME");
    if (!value)
        return NULL;
    buf path = {0};
    if (home && value[0] == '~' && (value[1] == '/' || !value[1])) {
        buf_add_text(&path, home);
        value++;
    }
    while (*value) {
        size_t taken = *value == '$' ? expand_variable(&path, value) : 0;
        if (!taken)
            buf_add_char(&path, *value);
        value += MAX(taken, 1);
    }
    buf_add_text(&path, below);
    return buf_release(&path);
}

static char *path_in_home(const char *name)
{
    char *home = path_from("HF_HOME", "");
    if (!home)
        home = path_from("XDG_CACHE_HOME", "/huggingface");
    if (!home)
        home = path_from("HOME", "/.cache/huggingface");
    char *path = home ? str_format("%s/%s", home, name) : NULL;
    free(home);
    return path;
}

char *hub_env_cache(void)
{
    char *cache = path_from("HF_HUB_CACHE", "");
    if (!cache)
        cache = path_from("HUGGINGFACE_HUB_CACHE", "");
    return cache ? cache : path_in_home("hub");
}

static char *first_word(const char *text)
{
    text = text ? text + strspn(text, SPACES) : "";
    return *text ? mem_copy(text, strcspn(text, SPACES)) : NULL;
}

/* The one that `hf auth login` saved. */
static char *saved_token(void)
{
    char *path = path_from("HF_TOKEN_PATH", ""), *token = NULL;
    if (!path)
        path = path_in_home("token");
    buf saved = {0};
    diag absent;
    if (path && file_read(path, MAX_TOKEN_BYTES, &saved, &absent) == OK)
        token = first_word(skip_byte_order_mark(buf_span(&saved)).at);
    buf_free(&saved);
    free(path);
    return token;
}

char *hub_env_token(void)
{
    if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return NULL;
    char *token =
        first_word(env_text(env_text("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN"));
    return token ? token : saved_token();
}

const char *hub_env_offline(void)
{
    const char *variable = env_text("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_true(variable) ? variable : NULL;
}

bool hub_env_forbids_links(void)
{
    return is_true("HF_HUB_DISABLE_SYMLINKS");
}

int hub_env_seconds(const char *variable, int fallback)
{
    const char *text = env_text(variable);
    uint64_t seconds;
    return text && decimal_parse(span_of(text), &seconds) && seconds ? (int)MIN(seconds, INT_MAX)
                                                                     : fallback;
}
