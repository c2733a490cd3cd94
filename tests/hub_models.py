"""A speaker-embedding model of the transformers library, tiny and with random weights."""

import pytest

NO_TRANSFORMERS = "transformers and torch are too heavy for make test"


def write_xvector(folder, seed=0):
    transformers = pytest.importorskip("transformers", reason=NO_TRANSFORMERS)
    import torch

    torch.manual_seed(seed)
    config = transformers.Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(16,) * 7,
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        tdnn_dim=(16,) * 5,
        xvector_output_dim=12,
        initializer_range=0.2,
    )
    transformers.Wav2Vec2ForXVector(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder
