#include "engine/schedule/boarding.h"

#include "base/json_read.h"

enum {
    GROWTH = 2, /* of a list that is pushed to */
    CHOICE_BYTES = 2048,
    TOKEN_BYTES = 32, /* of a sequence: itself, and what a penalty notes */
    DRAWN_BYTES = 64, /* of a trace, with the token's text and its place in a grammar */
    STOP_BYTES = 48,  /* for each byte of a stop string */
    GRAMMAR_COPIES = 8,
    PARSER_BYTES = 2 << 20, /* usually; the scheduler drops parsers that outgrow the cap */
    UNCOUNTED = 1 << 20,    /* of a job that is held over: the budget has so much slack */
};

static const token_list *prompt_for(const submission *s, size_t index)
{
    return &s->job->prompts.at[index / (size_t)s->job->samples];
}

static token_list proposal_for(const submission *s, size_t index)
{
    if (!s->proposed || index >= s->proposed->choices.n)
        return (token_list){0};
    token_list tokens = s->proposed->choices.at[index].rows.tokens;
    tokens.n = MIN(tokens.n, (size_t)s->job->stop.max_tokens);
    return tokens;
}

/* As sequence_rows_end will find. */
static int32_t rows_of(const submission *s, size_t index)
{
    int32_t prompt = (int32_t)prompt_for(s, index)->n, known = (int32_t)proposal_for(s, index).n;
    if (arch_pools(&s->job->model))
        return prompt;
    return prompt + MIN(known - (s->proposed && !s->generate_on), s->job->stop.max_tokens - 1);
}

int32_t boarding_longest(const submission *s)
{
    int32_t longest = 0;
    for (size_t i = 0; i < job_choices(s->job); i++)
        longest = MAX(longest, rows_of(s, i));
    return longest;
}

static size_t trace_bytes(size_t rows, int32_t logprobs)
{
    return GROWTH * rows * (DRAWN_BYTES + (size_t)(logprobs + 1) * sizeof(scored_token));
}

static size_t grammar_bytes(const job *j)
{
    return j->grammar.n ? PARSER_BYTES + GRAMMAR_COPIES * j->grammar.n : 0;
}

size_t boarding_bytes(const submission *s)
{
    const job *j = s->job;
    if (!j)
        return s->callers_bytes;
    size_t bytes = s->callers_bytes + grammar_bytes(j);
    for (size_t i = 0; i < job_choices(j); i++)
        bytes += CHOICE_BYTES + TOKEN_BYTES * ((size_t)rows_of(s, i) + j->sampling.bias.n) +
                 trace_bytes(proposal_for(s, i).n + 1, j->logprobs);
    bytes += GROWTH * job_choices(j) * (size_t)job_values(j) * sizeof(float);
    if (j->prompt_logprobs >= 0)
        bytes += trace_bytes(job_prompt_tokens(j), j->prompt_logprobs);
    vec_foreach (const buf, text, &j->stop.strings)
        bytes += STOP_BYTES * text->n;
    return bytes;
}

size_t boarding_parse_bytes(span body)
{
    enum { TREES = 2, UNCOUNTED_TREES = 4 << 20 }; /* the second is the chat template's */
    json_allowance tree = {.mebibytes = JSON_MAX_TREE_MIB};
    diag refused; /* then it is never parsed */
    size_t bytes = json_allow(&tree, body, &refused) == OK ? TREES * tree.used : 0;
    return bytes - MIN(bytes, UNCOUNTED_TREES);
}

/* Jobs with one grammar share its parser. */
static size_t shared_bytes(boarding *b, const job *j)
{
    if (!j || !j->grammar.n)
        return 0;
    digest name = sha256(buf_span(&j->grammar));
    vec_foreach (const digest, seen, &b->grammars)
        if (digest_equal(*seen, name))
            return grammar_bytes(j);
    vec_push(&b->grammars, name);
    return 0;
}

/* Returns whether all its choices had room. */
static bool add_choices(boarding *b, const submission *s)
{
    cache_scope scope = {s->cache_scope, s->fence, s->job->adapter};
    if (!b->shares_prefixes)
        scope.name = sha256((span){(const char *)&b->load.jobs, sizeof b->load.jobs});
    token_list tokens = {0};
    bool fits = true;
    for (size_t i = 0; fits && i < job_choices(s->job); i++) {
        token_list proposal = proposal_for(s, i);
        tokens.n = 0;
        vec_append(&tokens, prompt_for(s, i)->at, prompt_for(s, i)->n);
        vec_append(&tokens, proposal.at, proposal.n);
        strand_request wanted = {&scope, tokens.at, rows_of(s, i),
                                 .is_whole = arch_takes_whole_prompts(&s->job->model)};
        fits = cargo_add(&b->cargo, &wanted) >= 0;
    }
    vec_free(&tokens);
    return fits;
}

bool boarding_add(boarding *b, const submission *s)
{
    if (!s->job && !b->load.jobs) /* no sweep holds it up */
        return true;
    if (!b->is_open)
        cargo_begin(&b->cargo);
    b->is_open = true;
    size_t bytes = boarding_bytes(s) - shared_bytes(b, s->job);
    b->cargo.kept += bytes;
    b->is_full = b->is_full || (s->job && !add_choices(b, s)) || !cargo_fits(&b->cargo);
    if (b->is_full && b->load.jobs) {
        b->held_over = s->callers_bytes - MIN(s->callers_bytes, UNCOUNTED);
        return false;
    }
    b->kept += bytes;
    b->load.jobs += s->job != NULL;
    for (size_t i = 0; s->job && i < job_choices(s->job); i++) {
        b->load.choices++;
        b->load.tokens += (size_t)rows_of(s, i);
    }
    return true;
}

void boarding_clear(boarding *b)
{
    cargo_clear(&b->cargo);
    vec_free(&b->grammars);
    *b = (boarding){b->cargo, .shares_prefixes = b->shares_prefixes};
}
