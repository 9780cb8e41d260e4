#include "request/events.h"

buf *event_begin(event_list *events, const char *name)
{
    vec_push(&events->list, (stream_event){name, events->json.n});
    return &events->json;
}

span event_json(const event_list *events, size_t index)
{
    size_t start = events->list.at[index].start;
    size_t end = index + 1 < events->list.n ? events->list.at[index + 1].start : events->json.n;
    return (span){events->json.at + start, end - start};
}

void event_list_free(event_list *events)
{
    vec_free(&events->list);
    buf_free(&events->json);
    buf_free(&events->content);
    buf_free(&events->reasoning);
}
