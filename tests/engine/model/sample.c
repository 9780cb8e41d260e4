#include "tests/engine/model/sample.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"

const sample_tensor tensors[N_TENSORS] = {
    {LAYER "self_attn.rotary_emb.inv_freq", "", 0, 3}, /* not used */
    {"model.embed_tokens.weight", "embedding", VOCAB, HIDDEN},
    {"lm_head.weight", "head", VOCAB, HIDDEN},
    {"model.norm.weight", "head.norm", 0, HIDDEN},
    {LAYER "input_layernorm.weight", "attention.norm", 0, HIDDEN},
    {LAYER "self_attn.q_proj.weight", "attention.q", HIDDEN, HIDDEN},
    {LAYER "self_attn.k_proj.weight", "attention.k", HIDDEN / 2, HIDDEN},
    {LAYER "self_attn.v_proj.weight", "attention.v", HIDDEN / 2, HIDDEN},
    {LAYER "self_attn.o_proj.weight", "attention.out", HIDDEN, HIDDEN},
    {LAYER "post_attention_layernorm.weight", "mlp.norm", 0, HIDDEN},
    {LAYER "mlp.gate_proj.weight", "mlp.gate", MLP, HIDDEN},
    {LAYER "mlp.up_proj.weight", "mlp.up", MLP, HIDDEN},
    {LAYER "mlp.down_proj.weight", "mlp.down", HIDDEN, MLP},
};

const char *folder;

char byte_of(size_t place, size_t offset)
{
    return (char)((offset * 2654435761u >> 13) + place);
}

void put_bytes(const char *name, span bytes)
{
    diag err;
    char *path = str_format("%s/%s", folder, name);
    assert_ok(make_folders(folder, 0700, &err));
    assert_ok(file_write(path, bytes, 0600, &err));
    free(path);
}

void put(const char *name, const char *json)
{
    char *text = str_copy(json);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    put_bytes(name, span_of(text));
    free(text);
}

static void put_weight_file(const char *name, size_t first, size_t stride)
{
    buf header = {0}, data = {0}, file = {0};
    for (size_t i = first; i < COUNT_OF(tensors); i += stride) {
        int rows = tensors[i].rows, columns = tensors[i].columns;
        size_t begin = data.n, bytes = (size_t)(rows ? 2 * rows * columns : 4 * columns);
        char *values = buf_extend(&data, bytes);
        for (size_t at = 0; at < bytes; at++)
            values[at] = byte_of(i, at);
        buf_printf(&header, "%c\"%s\":{\"dtype\":\"%s\",\"shape\":[", header.n ? ',' : '{',
                   tensors[i].name, rows ? "BF16" : "F32");
        if (rows)
            buf_printf(&header, "%d,", rows);
        buf_printf(&header, "%d],\"data_offsets\":[%zu,%zu]}", columns, begin, data.n);
    }
    buf_add_text(&header, header.n % 2 ? "} " : "}"); /* an odd length misaligns the data */
    buf_add(&file, &(uint64_t){header.n}, sizeof(uint64_t));
    buf_add_span(&file, buf_span(&header));
    buf_add_span(&file, buf_span(&data));
    put_bytes(name, buf_span(&file));
    buf_free(&header);
    buf_free(&data);
    buf_free(&file);
}

void make_model(const char *place, bool split)
{
    folder = scratch_path(place);
    put("config.json", "{'model_type':'llama','num_hidden_layers':1,'hidden_size':64,"
                       "'intermediate_size':40,'vocab_size':9001,'num_attention_heads':2,"
                       "'num_key_value_heads':1,'tie_word_embeddings':true,'eos_token_id':7}");
    put("tokenizer.json", "{'added_tokens':[{'id':9,'content':'<end>'}]}");
    if (!split) {
        put_weight_file("model.safetensors", 0, 1);
        return;
    }
    put("model.safetensors.index.json",
        "{'weight_map':{'x':'c.safetensors','y':'a.safetensors','z':'b.safetensors'}}");
    put_weight_file("a.safetensors", 0, 3);
    put_weight_file("b.safetensors", 1, 3);
    put_weight_file("c.safetensors", 2, 3);
}

model *open_model(void)
{
    diag err;
    model *m;
    assert_ok(model_open(folder, &m, &err));
    return m;
}

model_files hash_model(void)
{
    diag err;
    model_files files;
    assert_ok(model_files_hash(folder, &files, &err));
    return files;
}

void change_last_byte(const char *name)
{
    char *path = str_format("%s/%s", folder, name);
    int fd = open(path, O_WRONLY);
    ck_assert_int_eq(pwrite(fd, "?", 1, lseek(fd, 0, SEEK_END) - 1), 1);
    close(fd);
    free(path);
}
