# Hugging Face model families, by `model_type`, as transformers 5 builds them.
#   defaults: what a config.json means by leaving a key out, in its own keys.
#   shape:    what the family's code fixes whatever the file says, in a scenario's keys.
#   sizes:    further defaults, which only the `text_config` of a multimodal model leaves out.

gpt2:
  defaults: {vocab_size: 50257, max_position_embeddings: 1024, tie_word_embeddings: true}
  shape: {mlp: gelu, norm: layernorm, bias: all, positions: learned}

gpt_neox:
  defaults: {vocab_size: 50432, max_position_embeddings: 2048, tie_word_embeddings: false,
             intermediate_size: 24576, use_parallel_residual: true}
  shape: {mlp: gelu, norm: layernorm, bias: all, positions: rope}

opt:
  defaults: {vocab_size: 50272, max_position_embeddings: 2048, tie_word_embeddings: true,
             intermediate_size: 3072, hidden_act: relu, use_bias: true}
  shape: {norm: layernorm, positions: learned}

bloom:
  defaults: {vocab_size: 250880, tie_word_embeddings: true}
  shape: {mlp: gelu, norm: layernorm, bias: all, positions: alibi, embedding_norm: true}

falcon:
  defaults: {vocab_size: 65024, max_position_embeddings: 2048, tie_word_embeddings: true,
             use_bias: false, multi_query: true, parallel_attn: true}
  shape: {mlp: gelu, norm: layernorm}

llama:
  defaults: {vocab_size: 32000, max_position_embeddings: 2048, tie_word_embeddings: false,
             intermediate_size: 11008, hidden_act: silu}
  shape: {norm: rmsnorm, window: 0}
  sizes: {num_hidden_layers: 32, hidden_size: 4096, num_attention_heads: 32}

llama4_text:
  defaults: {vocab_size: 202048, max_position_embeddings: 131072, tie_word_embeddings: false,
             intermediate_size: 8192, intermediate_size_mlp: 16384, num_key_value_heads: 8,
             head_dim: 128, num_local_experts: 16, num_experts_per_tok: 1, n_shared_experts: 1,
             attention_chunk_size: 8192, sliding_window_pattern: 4}
  # Where it normalises queries and keys, it does so without a gain.
  shape: {mlp: swiglu, norm: rmsnorm, qk_norm: false}
  sizes: {num_hidden_layers: 48, hidden_size: 5120, num_attention_heads: 40}

mistral:
  defaults: {vocab_size: 32000, max_position_embeddings: 131072, tie_word_embeddings: false,
             intermediate_size: 14336, num_key_value_heads: 8, sliding_window: 4096}
  shape: {mlp: swiglu, norm: rmsnorm, bias: none}
  sizes: {num_hidden_layers: 32, hidden_size: 4096, num_attention_heads: 32}

mixtral:
  defaults: {vocab_size: 32000, max_position_embeddings: 131072, tie_word_embeddings: false,
             intermediate_size: 14336, num_key_value_heads: 8, num_local_experts: 8,
             num_experts_per_tok: 2}
  shape: {mlp: swiglu, norm: rmsnorm, bias: none}

qwen2:
  defaults: {vocab_size: 151936, max_position_embeddings: 32768, tie_word_embeddings: false,
             intermediate_size: 22016, num_key_value_heads: 32, use_sliding_window: false,
             sliding_window: 4096, max_window_layers: 28}
  shape: {mlp: swiglu, norm: rmsnorm, bias: qkv}
  sizes: {num_hidden_layers: 32, hidden_size: 4096, num_attention_heads: 32}

qwen3:
  defaults: {vocab_size: 151936, max_position_embeddings: 32768, tie_word_embeddings: false,
             intermediate_size: 22016, num_key_value_heads: 32, head_dim: 128,
             use_sliding_window: false, sliding_window: 4096, max_window_layers: 28}
  shape: {mlp: swiglu, norm: rmsnorm, qk_norm: true}
  sizes: {num_hidden_layers: 32, hidden_size: 4096, num_attention_heads: 32}

qwen3_moe:
  defaults: {vocab_size: 151936, max_position_embeddings: 32768, tie_word_embeddings: false,
             intermediate_size: 6144, moe_intermediate_size: 768, num_key_value_heads: 4,
             num_local_experts: 128, num_experts_per_tok: 8, use_sliding_window: false,
             sliding_window: 4096}
  shape: {mlp: swiglu, norm: rmsnorm, qk_norm: true}

deepseek_v3:
  defaults: {vocab_size: 129280, max_position_embeddings: 4096, tie_word_embeddings: false,
             intermediate_size: 18432, moe_intermediate_size: 2048, num_local_experts: 256,
             num_experts_per_tok: 8, n_shared_experts: 1, first_k_dense_replace: 3,
             q_lora_rank: 1536, kv_lora_rank: 512, qk_rope_head_dim: 64, qk_nope_head_dim: 128,
             v_head_dim: 128}
  shape: {mlp: swiglu, norm: rmsnorm}

gpt_oss:
  defaults: {vocab_size: 201088, max_position_embeddings: 131072, tie_word_embeddings: false,
             intermediate_size: 2880, num_key_value_heads: 8, head_dim: 64,
             num_local_experts: 128, num_experts_per_tok: 4, sliding_window: 128,
             sliding_window_pattern: 2}
  shape: {mlp: swiglu, norm: rmsnorm, bias: all, attention_sinks: true}

gemma:
  defaults: {vocab_size: 256000, max_position_embeddings: 8192, tie_word_embeddings: true,
             intermediate_size: 24576, num_key_value_heads: 16, head_dim: 256}
  shape: {mlp: geglu, norm: rmsnorm}
  sizes: {num_hidden_layers: 28, hidden_size: 3072, num_attention_heads: 16}

gemma2:
  defaults: {vocab_size: 256000, max_position_embeddings: 8192, tie_word_embeddings: true,
             intermediate_size: 9216, num_key_value_heads: 4, head_dim: 256,
             sliding_window: 4096, sliding_window_pattern: 2}
  shape: {mlp: geglu, norm: rmsnorm, layer_norms: 4}
  sizes: {num_hidden_layers: 26, hidden_size: 2304, num_attention_heads: 8}

gemma3_text:
  defaults: {vocab_size: 262208, max_position_embeddings: 131072, tie_word_embeddings: true,
             intermediate_size: 9216, num_key_value_heads: 4, head_dim: 256,
             sliding_window: 4096, sliding_window_pattern: 6}
  shape: {mlp: geglu, norm: rmsnorm, layer_norms: 4, qk_norm: true}
  sizes: {num_hidden_layers: 26, hidden_size: 2304, num_attention_heads: 8}

phi3:
  defaults: {vocab_size: 32064, max_position_embeddings: 4096, tie_word_embeddings: false,
             intermediate_size: 8192}
  shape: {mlp: swiglu, norm: rmsnorm, bias: none}
