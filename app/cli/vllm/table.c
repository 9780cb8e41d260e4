/* The names are those of vLLM 0.36, with some that earlier releases had. */
#include "app/cli/vllm/table.h"

#include "base/mem.h"

#define PARALLEL_SIZES                                                                             \
    "--pipeline-parallel-size, --decode-context-parallel-size, "                                   \
    "--prefill-context-parallel-size, --nnodes"
#define NO_CONVERSION "a model's own files say what it does, and it is never converted"
#define NO_CORS "no CORS headers are sent; put a proxy in front for those"
#define ONE_SPLIT "a model is split only by --tensor-parallel-size, in one process"
#define TEXT_ONLY "only text is read"
#define OWN_KERNELS "the kernels are built in, and no graph is compiled"
#define OWN_LOG "log lines have one form, with no prompt or answer; receipts have those"

static const vllm_row rows[] = {
    /* The model */
    {HONOURED, "--served-model-name",
     .why = "all are listed and taken, and responses have the first", .arity = MANY_VALUES},
    {HONOURED, "--revision", .why = "it is MODEL@REVISION; a folder has no revisions"},
    {HONOURED, "--download-dir", .why = "it takes the place of HF_HUB_CACHE"},
    {HONOURED, "--tokenizer, --tokenizer-revision",
     .why = "each must be the model's own, which the model's digest covers"},
    {ACCEPTED, "--trust-remote-code",
     .why = "a model's code is never run, and a model that needs it is refused", .arity = NO_VALUE},
    {ACCEPTED, "--code-revision", .why = "a model's code is never run"},
    {REFUSED, "--hf-token", .why = "set HF_TOKEN, which other users cannot see"},
    {ACCEPTED, "--load-format, --config-format, --tokenizer-mode, --model-impl",
     .values = "auto, safetensors, hf, vllm", .why = "it is how models are read"},
    {REFUSED, "--load-format, --config-format, --tokenizer-mode, --model-impl",
     .why = "models are read from config.json, tokenizer.json and safetensors"},
    {ACCEPTED, "--safetensors-load-strategy, --max-parallel-loading-workers",
     .why = "weights are read in one way, and hashed as they come"},
    {REFUSED,
     "--hf-overrides, --hf-config-path, --rope-scaling, --rope-theta, --pooler-config, "
     "--override-pooler-config",
     .why = "a receipt names the model by its files; make the change in a copy of them"},
    {REFUSED, "--disable-sliding-window, --skip-tokenizer-init",
     .why = "a model runs whole, as its files describe it", .arity = NO_VALUE},
    {ACCEPTED, "--runner, --task, --convert", .values = "auto, none", .why = NO_CONVERSION},
    {HONOURED, "--runner, --task, --convert", .values = "generate, pooling, embed, score",
     .why = "a model that does another task is refused", .becomes = "--task"},
    {REFUSED, "--runner, --task, --convert", .why = NO_CONVERSION},

    /* Its numbers */
    {ACCEPTED, "--dtype, --kv-cache-dtype, --mamba-cache-dtype, --mamba-ssm-cache-dtype",
     .values = "auto", .why = "--arithmetic decides every rounding"},
    {HONOURED, "--dtype", .values = "bfloat16",
     .why = "a model stored in float16 is refused; for any other, this is auto"},
    {HONOURED, "--dtype", .values = "float16, half",
     .why = "only a model stored so is taken, for which this is auto", .becomes = "--dtype=float16",
     .reading = AS_FIXED},
    {HONOURED, "--dtype", .values = "float32, float", .why = "that profile computes in float32",
     .becomes = "--arithmetic=portable-1", .reading = AS_FIXED},
    {REFUSED, "--dtype, --kv-cache-dtype, --mamba-cache-dtype, --mamba-ssm-cache-dtype",
     .why =
         "it would change answers; --arithmetic decides every rounding, and no cache is quantised"},
    {ACCEPTED, "--quantization", .values = "None",
     .why = "the model's config says how it is quantised"},
    {HONOURED, "--quantization", .why = "a model that is not stored so is refused"},

    /* Answers */
    {HONOURED, "--chat-template", .why = "each receipt holds the template"},
    {ACCEPTED, "--chat-template-content-format", .values = "auto, string",
     .why = "a message's text parts reach the template as one string"},
    {REFUSED, "--chat-template-content-format",
     .why = "a message's text parts reach the template as one string"},
    {REFUSED, "--trust-request-chat-template", .why = "a request cannot bring a template",
     .arity = NO_VALUE},
    {REFUSED, "--default-chat-template-kwargs",
     .why = "set chat_template_kwargs in a policy's defaults, which receipts name"},
    {ACCEPTED, "--generation-config", .values = "auto",
     .why = "the model's generation_config.json gives defaults"},
    {REFUSED, "--generation-config, --override-generation-config",
     .why = "set sampling defaults in a policy, which receipts name"},
    {HONOURED, "--seed", .why = "requests with no seed get theirs from this, in turn"},
    {ACCEPTED, "--enable-auto-tool-choice, --enable-reasoning", .why = "it is always on",
     .arity = NO_VALUE},
    {REFUSED, "--no-enable-auto-tool-choice, --no-enable-reasoning", .why = "it is always on",
     .arity = NO_VALUE},
    {ACCEPTED, "--tool-call-parser",
     .values = "hermes, qwen3_json, qwen3_xml, qwen3_coder, granite4, llama3_json, llama4_json, "
               "openai, gemma4, mistral, hf",
     .why = "the format is learned from the chat template"},
    {REFUSED, "--tool-call-parser",
     .why = "only the formats of Hermes, Qwen, Llama 3, gpt-oss, Gemma 4 and Mistral are read; "
            "without this flag, a request can still require a call"},
    {ACCEPTED, "--reasoning-parser",
     .values = "deepseek_r1, deepseek_v3, qwen3, glm45, nemotron_v3, olmo3, openai_gptoss, "
               "gemma4, mistral, hf",
     .why = "reasoning is always set apart, in the format of the chat template"},
    {REFUSED, "--reasoning-parser",
     .why = "only think tags and the formats of gpt-oss, Gemma 4 and Mistral are read"},
    {ACCEPTED, "--guided-decoding-backend", .why = "there is one compiler of grammars"},
    {REFUSED, "--structured-outputs-config",
     .why = "there is one compiler of grammars, with no settings"},
    {ACCEPTED, "--max-logprobs", .values = "20", .why = "that is the limit"},
    {REFUSED, "--max-logprobs", .why = "the limit is always 20"},
    {ACCEPTED, "--logprobs-mode, --response-role", .values = "raw_logprobs, assistant",
     .why = "it is always so"},
    {REFUSED, "--logprobs-mode, --response-role",
     .why = "logprobs are always raw, and the role is assistant"},
    {REFUSED, "--return-tokens-as-token-ids, --enable-force-include-usage",
     .why = "a request asks for this itself", .arity = NO_VALUE},
    {REFUSED, "--enable-prompt-tokens-details",
     .why = "cached_tokens depends on load, so no response has it", .arity = NO_VALUE},
    {REFUSED,
     "--logits-processors, --middleware, --tool-parser-plugin, --reasoning-parser-plugin, "
     "--io-processor-plugin, --worker-cls, --worker-extension-cls, --scheduler-cls",
     .why = "no Python runs in the server"},
    {ACCEPTED,
     "--limit-mm-per-prompt, --allowed-local-media-path, --mm-processor-kwargs, "
     "--mm-processor-cache-gb, --mm-processor-cache-type, --mm-encoder-tp-mode",
     .why = TEXT_ONLY},
    {ACCEPTED, "--language-model-only, --skip-mm-profiling", .why = TEXT_ONLY, .arity = NO_VALUE},

    /* Adapters */
    {HONOURED, "--lora-modules", .why = "each is NAME=MODEL, or JSON with a name and a path",
     .arity = MANY_VALUES},
    {ACCEPTED, "--enable-lora",
     .why = "--lora-modules is enough, and adapters are fixed at the start", .arity = NO_VALUE},
    {ACCEPTED, "--max-loras, --max-cpu-loras, --max-lora-rank, --lora-extra-vocab-size",
     .why = "every adapter is loaded at its own rank, and any may share a step"},
    {ACCEPTED, "--fully-sharded-loras, --specialize-active-lora", .why = OWN_KERNELS,
     .arity = NO_VALUE},
    {ACCEPTED, "--lora-dtype", .values = "auto", .why = "--arithmetic decides every rounding"},
    {REFUSED, "--lora-dtype", .why = "--arithmetic decides every rounding"},
    {REFUSED, "--lora-*", .why = "an adapter is applied whole, as its files describe it"},
    {REFUSED, "--default-mm-loras", .why = TEXT_ONLY},
    {REFUSED, "--enable-tower-connector-lora", .why = TEXT_ONLY, .arity = NO_VALUE},

    /* Speed and memory */
    {ACCEPTED, "--max-model-len", .values = "auto, -1", .why = "the default is the most that fits"},
    {HONOURED, "--max-model-len", .why = "a longer request is a 400", .reading = AS_COUNT},
    {HONOURED, "--max-num-seqs", .why = "sequences in one step", .becomes = "--max-batch",
     .reading = AS_COUNT},
    {HONOURED, "--max-num-batched-tokens", .why = "prompt tokens in one step",
     .becomes = "--prefill-chunk", .reading = AS_COUNT},
    {HONOURED, "--gpu-memory-utilization, --device-memory-utilization",
     .why = "it bounds the KV cache on a GPU, and does nothing on a CPU",
     .becomes = "--gpu-memory-utilization"},
    {REFUSED, "--kv-cache-memory-bytes, --num-gpu-blocks-override",
     .why = "the KV cache is sized in tokens, by --kv-tokens"},
    {REFUSED, "--max-num-queued-*", .why = "the queue is sized in sequences, by --max-queue"},
    {ACCEPTED, "--enable-prefix-caching", .why = "it is the default", .arity = NO_VALUE},
    {HONOURED, "--no-enable-prefix-caching", .why = "requests share no prefix",
     .becomes = "--no-prefix-cache", .arity = NO_VALUE, .reading = AS_FIXED},
    {ACCEPTED,
     "--enable-chunked-prefill, --async-scheduling, --disable-cascade-attn, "
     "--disable-hybrid-kv-cache-manager",
     .why = "scheduling changes no bit of an answer", .arity = NO_VALUE},
    {ACCEPTED, "--long-prefill-token-threshold, --num-scheduler-steps, --stream-interval",
     .why = "scheduling changes no bit of an answer"},
    {ACCEPTED, "--block-size, --swap-space, --prefix-caching-hash-algo",
     .why = "pages have 64 positions, are never swapped, and are matched by their tokens"},
    {ACCEPTED, "--scheduling-policy", .values = "fcfs",
     .why = "each caller's requests run oldest first"},
    {REFUSED, "--scheduling-policy", .why = "requests have no priority; callers take turns"},
    {ACCEPTED, "--enforce-eager, --disable-custom-all-reduce, --enable-flashinfer-autotune",
     .why = OWN_KERNELS, .arity = NO_VALUE},
    {ACCEPTED,
     "--compilation-config, --optimization-level, --performance-mode, --attention-backend, "
     "--moe-backend, --max-cudagraph-capture-size, --max-seq-len-to-capture",
     .why = OWN_KERNELS},
    {ACCEPTED, "--cudagraph-capture-sizes", .why = OWN_KERNELS, .arity = MANY_VALUES},
    {ACCEPTED, "--speculative-config",
     .why = "no draft model is loaded; --speculate drafts from the text, and changes no bit"},
    {ACCEPTED, "--cpu-offload-gb", .values = "0", .why = "nothing is offloaded"},
    {REFUSED, "--cpu-offload-*, --offload-*, --kv-offloading-*, --kv-transfer-config",
     .why = "weights and the KV cache stay on the device"},
    {HONOURED, "--tensor-parallel-size", .why = "it takes the first GPUs, and changes no bit"},
    {ACCEPTED, PARALLEL_SIZES ", --data-parallel-size, --api-server-count", .values = "1",
     .why = ONE_SPLIT},
    {REFUSED, PARALLEL_SIZES, .why = ONE_SPLIT},
    {REFUSED, "--data-parallel-*, --api-server-count",
     .why = "start a server for each device, behind a balancer; all give the same bits"},
    {ACCEPTED, "--enable-expert-parallel", .why = "experts are always dealt out whole",
     .arity = NO_VALUE},
    {REFUSED, "--headless", .why = ONE_SPLIT, .arity = NO_VALUE},
    {ACCEPTED, "--distributed-executor-backend", .values = "mp, uni",
     .why = "there is one process"},
    {REFUSED, "--distributed-executor-backend", .why = "there is one process"},
    {REFUSED, "--device-ids", .why = "name them with --device cuda:0,cuda:1"},
    {REFUSED, "--enable-sleep-mode", .why = "a model stays loaded", .arity = NO_VALUE},

    /* The server */
    {HONOURED, "--config", .why = "a YAML file of flags, which the command line overrides"},
    {HONOURED, "--host, --port", .why = "the default host is 127.0.0.1, and any other needs a key"},
    {HONOURED, "--api-key", .why = "so is VLLM_API_KEY; each key is a caller of its own",
     .arity = MANY_VALUES},
    {HONOURED, "--ssl-certfile, --ssl-keyfile", .why = "TLS 1.2 and later"},
    {ACCEPTED, "--ssl-cert-reqs", .values = "0", .why = "no client is asked for a certificate"},
    {REFUSED, "--ssl-cert-reqs, --ssl-ca-certs",
     .why = "clients' certificates are not checked; use API keys, or a proxy"},
    {REFUSED, "--ssl-ciphers", .why = "ciphers are set in OpenSSL's own configuration"},
    {REFUSED, "--enable-ssl-refresh", .why = "a new certificate takes a restart",
     .arity = NO_VALUE},
    {REFUSED, "--allowed-origins, --allowed-methods, --allowed-headers", .why = NO_CORS},
    {REFUSED, "--allow-credentials", .why = NO_CORS, .arity = NO_VALUE},
    {REFUSED, "--uds, --grpc, --grpc-port", .why = "it serves HTTP, on --host and --port"},
    {REFUSED, "--root-path", .why = "have the proxy take its prefix off"},
    {HONOURED, "--shutdown-timeout", .why = "for requests in flight", .becomes = "--drain-timeout"},
    {ACCEPTED, "--enable-request-id-headers, --enable-tokenizer-info-endpoint",
     .why = "it is always on", .arity = NO_VALUE},
    {REFUSED, "--no-enable-tokenizer-info-endpoint", .why = "it is always on, behind the API keys",
     .arity = NO_VALUE},
    {ACCEPTED, "--disable-fastapi-docs, --disable-frontend-multiprocessing",
     .why = "there is no such part", .arity = NO_VALUE},
    {ACCEPTED,
     "--disable-log-requests, --enable-log-requests, --enable-log-outputs, --disable-log-stats, "
     "--disable-uvicorn-access-log, --use-tqdm-on-load",
     .why = OWN_LOG, .arity = NO_VALUE},
    {ACCEPTED,
     "--uvicorn-log-level, --log-level, --max-log-len, --disable-access-log-for-endpoints",
     .why = OWN_LOG},
    {REFUSED, "--enable-server-load-tracking", .why = "there is no /load; /metrics has the load",
     .arity = NO_VALUE},
    {REFUSED, "--otlp-traces-endpoint, --collect-detailed-traces",
     .why = "no spans are sent; a request's traceparent goes into its receipt"},
};

static const struct {
    const char *brief, *name;
} short_names[] = {
    {"-tp", "--tensor-parallel-size"}, {"-pp", "--pipeline-parallel-size"},
    {"-dp", "--data-parallel-size"},   {"-ep", "--enable-expert-parallel"},
    {"-q", "--quantization"},          {"-O", "--optimization-level"},
    {"-cc", "--compilation-config"},   {"-sc", "--speculative-config"},
};

static span next_word(const char **list)
{
    span word = {*list, strcspn(*list, ",")};
    *list += word.n + strspn(*list + word.n, ", ");
    return word;
}

static bool lists(const char *list, const char *text)
{
    while (*list) {
        span word = next_word(&list);
        if (word.at[word.n - 1] == '*' ? strncmp(text, word.at, word.n - 1) == 0
                                       : span_is(word, text))
            return true;
    }
    return false;
}

const vllm_row *vllm_row_for(const char *name, const char *value)
{
    for (const vllm_row *row = rows; row < rows + COUNT_OF(rows); row++)
        if (lists(row->names, name) && (!value || !row->values || lists(row->values, value)))
            return row;
    return NULL;
}

const char *vllm_long_name(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(short_names); i++)
        if (strcmp(name, short_names[i].brief) == 0)
            return short_names[i].name;
    return name;
}

static void write_words(buf *out, const char *list)
{
    while (*list) {
        span word = next_word(&list);
        buf_printf(out, "`%.*s`%s", (int)word.n, word.at, *list ? ", " : "");
    }
}

static void write_row(buf *out, const vllm_row *row)
{
    static const char *const fates[] = {"honoured", "accepted", "refused"};
    const char *list = row->names;
    span first = next_word(&list);
    char *name = mem_copy(first.at, first.n);
    buf_add_text(out, "| ");
    write_words(out, row->names);
    buf_add_text(out, " | ");
    if (row->values)
        write_words(out, row->values);
    else if (vllm_row_for(name, NULL) != row)
        buf_add_text(out, "any other");
    buf_printf(out, " | %s", fates[row->fate]);
    if (row->becomes)
        buf_printf(out, " as `%s`", row->becomes);
    buf_printf(out, " | %s |\n", row->why);
    free(name);
}

void vllm_table_write(buf *out)
{
    buf_add_text(out, "| Flags | Values | Here | Why, or how |\n|---|---|---|---|\n");
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        write_row(out, &rows[i]);
}
