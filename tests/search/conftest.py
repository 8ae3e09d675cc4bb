import pytest
import torch
from transformers import AutoModel

from tests.support.tiny_encoder import save_tiny_encoder


@pytest.fixture(scope="session")
def bag_of_tokens_encoder(tmp_path_factory):
    """A tiny encoder that averages token embeddings, so sentences with common words are similar.

    With position embeddings and random attention, that would depend on the seed.
    """
    directory = save_tiny_encoder(tmp_path_factory.mktemp("wording"), hidden_size=128)
    model = AutoModel.from_pretrained(directory)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            if "position" in name or "query" in name:
                weights.zero_()
    model.save_pretrained(directory)
    return directory


@pytest.fixture
def models(bag_of_tokens_encoder, verifiers):
    """The `Searcher` keywords that replace the default recipe's models by tiny ones."""
    encoders = dict.fromkeys(("encoder", "sentence_encoder"), bag_of_tokens_encoder)
    return encoders | {"verifier": verifiers["yes"]}
