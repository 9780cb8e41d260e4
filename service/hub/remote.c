#include "service/hub/remote.h"

#include "base/env.h"
#include "base/json_read.h"
#include "engine/model/folder.h"
#include "service/hub/hub_env.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"

enum { HUB_STALL_SECONDS = 60, HUB_MAX_PAGES = 100, MAX_QUOTED_BYTES = 200 };

static const char *advice(const remote *hub, const http_response *response)
{
    span cause = http_header(response, "X-Error-Code");
    if (span_is(cause, "GatedRepo"))
        return "it is gated: accept its terms on the hub, and set HF_TOKEN";
    if (span_is(cause, "RevisionNotFound"))
        return "it has no such revision";
    if (response->code == 401 || response->code == 403)
        return hub->token ? "check the name, and that HF_TOKEN may read it"
                          : "check the name; a private or gated model needs HF_TOKEN";
    return response->code == 404 ? "check the name and the revision" : "try again later";
}

static status explain_refusal(const remote *hub, const char *what, const http_response *response,
                              diag *err)
{
    span said = http_header(response, "X-Error-Message");
    if (!said.n && span_starts_with(http_header(response, "Content-Type"), span_of("text/plain")))
        said = buf_span(&response->body);
    size_t n = 0;
    while (n < MIN(said.n, MAX_QUOTED_BYTES) && said.at[n] >= ' ' && said.at[n] <= '~')
        n++;
    return diag_set(err, ERR_UNAVAILABLE, "%s answered %d%s%.*s%s for %s of %s@%s; %s", hub->shown,
                    response->code, n ? " (" : "", (int)n, said.at, n ? ")" : "", what,
                    hub->repo->name, hub->repo->revision, advice(hub, response));
}

/* `what` names the thing asked for, in a refusal. */
static status ask(const remote *hub, const char *what, http_request request, http_response *out,
                  diag *err)
{
    request.bearer = hub->token;
    request.stall_seconds = hub_env_seconds(
        request.on_body ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT", HUB_STALL_SECONDS);
    TRY(http_send(hub->client, &request, out, err));
    return out->code / 100 == 2 ? OK : explain_refusal(hub, what, out, err);
}

/* Puts the query of the Link to the next page in `query`, or empties it. The rest of that link is
 * not used, so the token goes to the endpoint alone, whatever a mirror's links say. */
static void read_next_query(const http_response *response, buf *query)
{
    span header = http_header(response, "Link");
    char *links = mem_copy(header.at, header.n), *end = strstr(links, "rel=\"next\"");
    buf_truncate(query, 0);
    if (end) {
        *end = '\0';
        const char *link = strrchr(links, '<'), *mark = link ? strchr(link, '?') : NULL;
        if (mark)
            buf_add(query, mark, strcspn(mark, ">"));
    }
    free(links);
}

static status ask_for_listing(remote *hub, const char *url, http_response *out, diag *err)
{
    for (int failures = 1;; failures++) {
        status s = ask(hub, "the listing", (http_request){.url = url}, out, err);
        hub->revision_is_gone = span_is(http_header(out, "X-Error-Code"), "RevisionNotFound");
        bool may_pass = hub_is_busy(out) || (out->was_cut && !hub->has_fallback);
        if (s == OK || !may_pass || !retry_wait(hub->repo, out, failures, err))
            return s;
        http_response_free(out);
    }
}

/* Gets /api/models/NAME/ROUTE/REVISION and `below` it, with `query`, which then becomes the next
 * page's. */
static status get_json(remote *hub, const char *route, const char *revision, const char *below,
                       buf *query, json_t **out, diag *err)
{
    buf url = {0};
    buf_printf(&url, "%s/api/models/%s/%s/", hub->endpoint, hub->repo->name, route);
    http_escape(&url, revision);
    buf_add_text(&url, below);
    buf_add_span(&url, buf_span(query));
    http_response response;
    *out = NULL;
    status s = ask_for_listing(hub, url.at, &response, err);
    if (s == OK && json_parse_within(&hub->room, buf_span(&response.body), JSON_DECODE_INT_AS_REAL,
                                     out, err) != OK) {
        err->code = ERR_UNAVAILABLE;
        s = diag_prefix(err, "%s%s did not answer as a model hub does", hub->shown,
                        url.at + strlen(hub->endpoint));
    }
    read_next_query(&response, query);
    http_response_free(&response);
    buf_free(&url);
    return s;
}

static status find_commit(remote *hub, diag *err)
{
    json_t *info;
    buf query = {0};
    const char *revision = hub->repo->revision;
    status s = get_json(hub, "revision", revision, "", &query, &info, err);
    span commit = json_span(json_member(info, "sha"));
    if (s == OK && !is_commit(commit))
        s = diag_set(err, ERR_UNAVAILABLE, "%s named no commit for %s@%s", hub->shown,
                     hub->repo->name, revision);
    if (s == OK && is_commit(span_of(revision)) && !span_is(commit, revision))
        s = diag_set(err, ERR_UNAVAILABLE, "%s offered the commit %s in place of %s@%s", hub->shown,
                     commit.at, hub->repo->name, revision);
    if (s == OK)
        memcpy(hub->commit, commit.at, commit.n);
    buf_free(&query);
    json_decref(info);
    return s;
}

static status list_folder_on_hub(remote *hub, const char *below, diag *err)
{
    buf query = {0};
    status s = OK;
    for (int pages = 0; s == OK && (pages == 0 || query.n); pages++) {
        json_t *page = NULL;
        s = pages == HUB_MAX_PAGES
                ? diag_set(err, ERR_UNAVAILABLE, "the listing of %s runs past %d pages",
                           hub->repo->name, HUB_MAX_PAGES)
                : get_json(hub, "tree", hub->commit, below, &query, &page, err);
        for (size_t i = 0; i < json_array_size(page); i++) {
            json_t *entry = json_array_get(page, i);
            const char *path = json_member_text(entry, "path");
            if (path)
                json_object_set(hub->listing, path, entry);
        }
        json_decref(page);
    }
    buf_free(&query);
    return s;
}

static status list_files(remote *hub, diag *err)
{
    static const char *const folders[] = {"/" FOLDER_TEMPLATES, "/" FOLDER_POOLING,
                                          "/" FOLDER_NORMALIZE};
    TRY(list_folder_on_hub(hub, "", err));
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (json_member_is(json_member(hub->listing, folders[i] + 1), "type", "directory"))
            TRY(list_folder_on_hub(hub, folders[i], err));
    return OK;
}

status remote_open(const cached_repo *repo, bool has_fallback, remote *out, diag *err)
{
    *out = (remote){
        .repo = repo, .room = {.mebibytes = JSON_MAX_TREE_MIB}, .has_fallback = has_fallback};
    if (hub_env_offline())
        return diag_set(err, ERR_UNAVAILABLE, "%s is set", hub_env_offline());
    const char *endpoint = env_text("HF_ENDPOINT");
    out->endpoint = str_copy(endpoint ? endpoint : DEFAULT_ENDPOINT);
    for (size_t n = strlen(out->endpoint); n && out->endpoint[n - 1] == '/';)
        out->endpoint[--n] = '\0';
    out->shown = http_url_shown(out->endpoint);
    out->token = hub_env_token();
    out->client = http_client_new();
    out->listing = json_object();
    TRY(find_commit(out, err));
    return list_files(out, err);
}

void remote_close(remote *hub)
{
    http_client_free(hub->client);
    json_decref(hub->listing);
    free(hub->endpoint);
    free(hub->shown);
    free(hub->token);
}

bool remote_has(const remote *hub, const char *name)
{
    return json_object_get(hub->listing, name) != NULL;
}

status remote_describe(const remote *hub, const char *name, remote_file *out, diag *err)
{
    const json_t *entry = json_object_get(hub->listing, name), *lfs = json_member(entry, "lfs");
    if (!entry)
        return diag_set(err, ERR_BAD_MODEL, "%s@%s has no %s", hub->repo->name, hub->repo->revision,
                        name);
    const char *blob_digest = json_span(json_member(lfs ? lfs : entry, "oid")).at;
    int64_t size;
    if (!is_blob_digest(blob_digest) || !json_whole(json_member(entry, "size"), &size) || size < 0)
        return diag_set(err, ERR_UNAVAILABLE, "%s gave no valid digest and size for %s of %s",
                        hub->shown, name, hub->repo->name);
    *out = (remote_file){name, blob_digest, (uint64_t)size};
    return OK;
}

status remote_get(const remote *hub, const char *name, http_request request, http_response *out,
                  diag *err)
{
    char *url =
        str_format("%s/%s/resolve/%s/%s", hub->endpoint, hub->repo->name, hub->commit, name);
    request.url = url;
    status s = ask(hub, name, request, out, err);
    free(url);
    return s;
}
