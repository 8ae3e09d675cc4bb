"""A token-classification model with no layers, whose embeddings are one-hot tag vectors."""

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import BertConfig, BertForTokenClassification, PreTrainedTokenizerFast

TAGS = {
    "O": ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "##lo"],
    "B-PER": ["Ada", "Bo", "Cy", "##da", "J"],
    "I-PER": ["King"],
    "B-ORG": ["Acme"],
    "B-LOC": ["Os", "Rome"],
}


def save_tagger(directory):
    """Save a model that tags Ada King, Bo, Boda, Cy, Acme, Oslo and Rome. Return its path."""
    tag_by_token = {token: tag for tag, tokens in enumerate(TAGS.values()) for token in tokens}
    vocabulary = {token: index for index, token in enumerate(tag_by_token)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=64).save_pretrained(
        directory
    )
    dimensions = {"hidden_size": len(TAGS), "num_hidden_layers": 0, "num_attention_heads": 1}
    config = BertConfig(vocab_size=len(tag_by_token), id2label=dict(enumerate(TAGS)), **dimensions)
    model, identity = BertForTokenClassification(config), torch.eye(len(TAGS))
    with torch.no_grad():
        model.bert.embeddings.word_embeddings.weight[:] = 10 * identity[list(tag_by_token.values())]
        model.classifier.weight[:] = identity
    model.save_pretrained(directory)
    return str(directory)
