import pytest
import torch

from model.nn.protocols import MASKED_LOGIT
from model.policies.seq2seq.sampling import sample_token_ids


@pytest.mark.parametrize("vocabulary_size", [5, 32, 70])
def test_sample_token_ids_follows_softmax_and_skips_masked_tokens(vocabulary_size):
    torch.manual_seed(0)
    logits = torch.randn(2, vocabulary_size) + torch.tensor([[-200], [200]])
    logits[:, [0, -1]] = MASKED_LOGIT
    sample_count = 20_000
    token_ids = sample_token_ids(logits.repeat(sample_count, 1)).view(sample_count, 2)
    for row_logits, row_ids in zip(logits, token_ids.T, strict=True):
        frequencies = row_ids.bincount(minlength=vocabulary_size) / sample_count
        assert frequencies.tolist() == pytest.approx(row_logits.softmax(0).tolist(), abs=0.012)
        assert frequencies[0] == frequencies[-1] == 0


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_sample_token_ids_rejects_non_finite_logits(value):
    with pytest.raises(FloatingPointError):
        sample_token_ids(torch.tensor([[0, value, 1]]))
