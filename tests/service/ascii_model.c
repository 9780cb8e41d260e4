#include "tests/service/ascii_model.h"

#include "base/file.h"
#include "base/json_write.h"
#include "base/mem.h"
#include "base/random.h"
#include "tests/support/support.h"

enum { WIDTH = 32, VOCAB = 1 + '~' - ' ' };

static void save(const char *name, buf *bytes)
{
    diag err;
    assert_ok(file_write(scratch_path(name), buf_span(bytes), 0600, &err));
    buf_free(bytes);
}

static void save_config(void)
{
    buf out = {0};
    buf_printf(&out,
               "{\"architectures\":[\"LlamaForCausalLM\"],\"model_type\":\"llama\","
               "\"hidden_size\":%d,\"intermediate_size\":%d,\"vocab_size\":%d,"
               "\"num_hidden_layers\":1,\"num_attention_heads\":1,\"eos_token_id\":0,"
               "\"max_position_embeddings\":4096,\"tie_word_embeddings\":true}",
               WIDTH, WIDTH, VOCAB);
    save("model/config.json", &out);
}

static void save_tokenizer(void)
{
    buf out = {0};
    buf_add_text(&out, "{\"added_tokens\":[{\"id\":0,\"content\":\"<end>\",\"special\":true}],"
                       "\"decoder\":{\"type\":\"ByteLevel\"},"
                       "\"model\":{\"type\":\"BPE\",\"merges\":[],\"vocab\":{\"<end>\":0");
    for (int id = 1; id < VOCAB; id++)
        jw_int(&out, (char[]){(char)(' ' + id), 0}, id);
    buf_add_text(&out, "}}}");
    save("model/tokenizer.json", &out);
}

/* With no rows, a norm's vector. */
static void add_tensor(buf *header, buf *data, const char *name, int32_t rows)
{
    rng random = {data->n};
    int32_t begin = (int32_t)data->n, shape[] = {rows, WIDTH};
    for (int32_t i = 0; i < MAX(rows, 1) * WIDTH; i++)
        buf_add(data, &(float){rows ? rng_signed(&random) / 4 : 1}, sizeof(float));
    char *key = str_format("model.%s.weight", name);
    jw_object(header, key);
    jw_text(header, "dtype", "F32");
    jw_ints(header, "shape", rows ? shape : shape + 1, rows ? 2 : 1);
    jw_ints(header, "data_offsets", (int32_t[]){begin, (int32_t)data->n}, 2);
    jw_object_end(header);
    free(key);
}

static void save_weights(void)
{
    static const char *const vectors[] = {"norm", "layers.0.input_layernorm",
                                          "layers.0.post_attention_layernorm"};
    static const char *const squares[] = {"layers.0.self_attn.q_proj", "layers.0.self_attn.k_proj",
                                          "layers.0.self_attn.v_proj", "layers.0.self_attn.o_proj",
                                          "layers.0.mlp.gate_proj",    "layers.0.mlp.up_proj",
                                          "layers.0.mlp.down_proj"};
    buf header = {0}, data = {0}, file = {0};
    jw_object(&header, NULL);
    add_tensor(&header, &data, "embed_tokens", VOCAB);
    for (size_t i = 0; i < COUNT_OF(vectors); i++)
        add_tensor(&header, &data, vectors[i], 0);
    for (size_t i = 0; i < COUNT_OF(squares); i++)
        add_tensor(&header, &data, squares[i], WIDTH);
    jw_object_end(&header);
    buf_add(&file, &(uint64_t){header.n}, sizeof(uint64_t));
    buf_add_span(&file, buf_span(&header));
    buf_add_span(&file, buf_span(&data));
    save("model/model.safetensors", &file);
    buf_free(&header);
    buf_free(&data);
}

const char *ascii_model_write(void)
{
    diag err;
    assert_ok(make_folders(scratch_path("model"), 0700, &err));
    save_config();
    save_tokenizer();
    save_weights();
    return scratch_path("model");
}
