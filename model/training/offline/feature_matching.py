"""TextGAN (Zhang et al. 2017): matches the discriminator's features of real and sampled replies.

The paper feeds back a soft argmax from a latent code, and also trains the discriminator to
reconstruct that code and to maximize the MMD. Here samples are Gumbel-softmax, there is no latent
code, and the discriminator only classifies.
"""

import torch
from torch import Tensor

from model.training.offline.adversarial import AdversarialMethod, compute_entropy_metrics
from model.training.offline.gumbel import step_straight_through
from model.training.offline.loop import Metrics

_BANDWIDTH_SCALES = (0.25, 1.0, 4.0)  # times the mean squared distance between real features
_BANDWIDTH_FLOOR_RATIO = 0.1  # of their mean squared norm, in case all real replies are equal


def compute_mmd(real_features: Tensor, fake_features: Tensor) -> Tensor:
    """Return the unbiased estimate of the squared maximum mean discrepancy, with Gaussian kernels.

    Both arguments are [replies, features].
    """
    mean_squared_distance = 2 * real_features.var(0).sum()
    mean_squared_norm = real_features.square().mean(0).sum()
    bandwidth = mean_squared_distance + _BANDWIDTH_FLOOR_RATIO * mean_squared_norm + 1e-6

    def compute_kernel(left: Tensor, right: Tensor) -> Tensor:
        squared_norm_sums = left.square().sum(1)[:, None] + right.square().sum(1)
        squared_distances = squared_norm_sums - 2 * left @ right.T
        kernels = [(-squared_distances / (bandwidth * scale)).exp() for scale in _BANDWIDTH_SCALES]
        return torch.stack(kernels).mean(0)

    def compute_off_diagonal_mean(features: Tensor) -> Tensor:
        kernel = compute_kernel(features, features)
        return (kernel.sum() - kernel.trace()) / (len(kernel) * (len(kernel) - 1))

    real_term = compute_off_diagonal_mean(real_features)
    fake_term = compute_off_diagonal_mean(fake_features)
    return real_term + fake_term - 2 * compute_kernel(real_features, fake_features).mean()


class FeatureMatching(AdversarialMethod):
    def train_policy_step(self, lr_scale: float) -> Metrics:
        discriminator = self.discriminator
        batch_size = self.context.batch_size
        with torch.no_grad():
            real_features = discriminator.extract_features(self.sample_real_batch(batch_size))
        # For independent prompts: a shared prompt would correlate a pair, and bias the estimate.
        rollouts = self.generate_rollouts(self.sample_real_batch(batch_size))

        def compute_loss(embedding_delta: Tensor) -> Tensor:
            features = discriminator.extract_features(rollouts, embedding_delta=embedding_delta)
            return compute_mmd(real_features, features)

        mmd, reply_logprobs = step_straight_through(
            self.trainable, rollouts, discriminator.words.weight, compute_loss, lr_scale
        )
        return {"discrepancy": mmd} | compute_entropy_metrics(reply_logprobs)
