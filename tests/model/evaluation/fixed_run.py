from model.evaluation.eval_set import EvalRun, EvalSet
from model.types import SamplingParams


class FixedRun(EvalRun):
    """A run with the given replies. `sampled_indices` are those that a check has asked for."""

    def __init__(self, replies):
        requests = [reply.request for reply in replies]
        eval_set = EvalSet(None, "", SamplingParams(8), requests)
        super().__init__(eval_set, None, None)
        self.fixed_replies = replies
        self.sampled_indices = set()

    def sample_replies(self, indices):
        self.sampled_indices.update(indices)
        return [self.fixed_replies[index] for index in indices]
