"""A seq2seq policy with two words and fifteen replies, so that every expectation is a sum."""

from itertools import product

import numpy as np
import torch

from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.policy import Seq2SeqPolicy
from model.policies.seq2seq.vocabulary import END, START, train_tokenizer
from model.training.offline.on_policy import RolloutContext
from model.training.offline.trainable_policy import TrainablePolicy
from model.types import TokenizedExample

WORD_IDS = (3, 4)
MAX_TOKENS = 3
_PREFIXES = [list(ids) for length in range(MAX_TOKENS) for ids in product(WORD_IDS, repeat=length)]
_REPLIES = [[*ids, END] for ids in _PREFIXES] + list(
    map(list, product(WORD_IDS, repeat=MAX_TOKENS))
)
ALL_EXAMPLES = [TokenizedExample([START], reply) for reply in _REPLIES]
REWARDS = np.random.default_rng(1).normal([reply.count(3) - 1 for reply in _REPLIES], 0.5)
# Of a gradient estimated from 2,000 samples.
MAX_RELATIVE_ERROR = 0.12


def make_toy_context(examples=ALL_EXAMPLES, batch_size=2000, learning_rate=0.02, encoder="none"):
    torch.manual_seed(0)
    architecture = Architecture(encoder=encoder, embedding=8, hidden=16, dropout=0)
    policy = Seq2SeqPolicy.initialize(architecture, train_tokenizer(["a b"], "words", 5, 1))
    trainable = TrainablePolicy(policy, None, learning_rate, MAX_TOKENS)
    return RolloutContext(trainable, examples, batch_size)


def get_rewards(examples):
    return REWARDS[[_REPLIES.index(example.token_ids) for example in examples]]


def compute_token_logprobs(context, examples=ALL_EXAMPLES):
    """Return the differentiable log-probs of each reply, [tokens]."""
    targets = torch.tensor([[token_id] for example in examples for token_id in example.token_ids])
    logits = context.trainable.policy.network.compute_reply_logits(examples, None)
    logprobs = logits.log_softmax(-1).gather(1, targets)[:, 0]
    return logprobs.split([len(example.token_ids) for example in examples])


def compute_reply_logprobs(context, examples=ALL_EXAMPLES):
    return torch.stack([logprobs.sum() for logprobs in compute_token_logprobs(context, examples)])


def compute_reply_probs(context):
    return compute_reply_logprobs(context).exp().detach().numpy()


def compute_expectation(context, values):
    """Return the differentiable mean of `values`, one per reply, under the policy."""
    return compute_reply_logprobs(context).exp() @ torch.as_tensor(values, dtype=torch.float32)


def compute_gradient(context, objective):
    parameters = context.trainable.optimizer.parameters
    gradients = torch.autograd.grad(objective, parameters, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def capture_update(method, take_step):
    """Return the negative loss gradient that `take_step` accumulates, without applying it."""
    optimizer = method.trainable.optimizer
    optimizer.step = lambda lr_scale=1: None
    method.rng = np.random.default_rng(0)
    take_step()
    updates = [
        torch.zeros_like(parameter) if parameter.grad is None else -parameter.grad
        for parameter in optimizer.parameters
    ]
    return torch.cat([update.flatten() for update in updates])


def capture_step_update(method, progress=1.0):
    """Return the update of one `method.step` at `progress`, per sample."""
    return capture_update(method, lambda: method.step(0, progress)) / method.context.batch_size


def compute_relative_error(estimate, expected):
    return float((estimate - expected).norm() / expected.norm())
